# A narrow VTransE with gate fusion, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: VTransE
    CAUSAL_FUSION: gate
SOLVER:
  MAX_ITER: 1500  # It is slow to learn the rare predicates.
