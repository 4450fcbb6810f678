# A narrow PE-Net, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: PENet
    PROTOTYPES:
      DROPOUT: 0.0  # At this width it would drown the rare predicates.
SOLVER:
  MAX_ITER: 1500  # It is slow to learn the rare predicates.
