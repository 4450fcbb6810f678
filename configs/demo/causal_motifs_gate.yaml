# A narrow causal predictor on MOTIFS, with gate fusion, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: Causal
    CAUSAL_FUSION: gate
