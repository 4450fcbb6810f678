# REACT++'s published recipe, with the warm-up and precision of the base recipe. The authors'
# detector is a YOLO, so do not expect their figures or their speed.
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: REACTpp
    SCORING: biased  # As in the published row. Evaluation reports the others too.
    # The detector's box head is wider, so the features cannot start from it.
    FEATURE_DIM: 256
    ATTENTION_HEADS: 4
    # As published, it never sees where boxes are. PAIR_GEOMETRY True shows it.
  DEBIAS:
    TRAINING: [soft-background]
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.0002
  LR_SCHEDULER_NAME: WarmupCosineLR
  MAX_ITER: 36077  # 20 epochs of 57,723 images
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_NORM: 0.05
  MAX_GRADIENT_NORM: 1.0
  PLATEAU:
    ENABLED: False
