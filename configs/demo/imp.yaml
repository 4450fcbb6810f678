# A narrow IMP, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: IMP
SOLVER:
  MAX_ITER: 1500  # It is slow to learn the rare predicates.
