# A narrow causal predictor on MOTIFS, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: Causal
