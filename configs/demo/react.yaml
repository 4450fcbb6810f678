# A narrow REACT, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: REACT
