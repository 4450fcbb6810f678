# The Transformer's published recipe, which has a fixed schedule. Its sizes are the defaults.
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: Transformer
    SCORING: biased  # As in the published rows. Evaluation reports the others too.
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.016  # 0.001 an image
  STEPS: [10000]
  MAX_ITER: 16000
  PLATEAU:
    ENABLED: False
