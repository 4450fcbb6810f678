# The causal predictor is trained and validated without an effect. Evaluation reports all three.
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: Causal
    SCORING: biased
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.12
