# KERN's published optimiser. The authors' detector is a VGG-16, so do not expect their figures.
# Train PredCls, then SGCls, then SGDet. Warm-up and precision are those of the base recipe.
# It takes no word vectors.
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: KERN
    SCORING: biased  # As in the published rows, and so for the plateau too.
SOLVER:
  OPTIMIZER: Adam
  EPSILON: 0.001
  IMS_PER_BATCH: 2
  BASE_LR: 0.00002  # 0.00001 an image
  # These start as copies of the detector's fc6 and fc7.
  LR_FACTORS:
    - [object_features.mlp, 0.1]
    - [union_features.mlp, 0.1]
  WEIGHT_DECAY: 0.0
  WEIGHT_DECAY_NORM: 0.0
  MAX_ITER: 577230  # 20 epochs of 57,723 images. The authors train PredCls for 20 to 30.
  CHECKPOINT_PERIOD: 28862  # An epoch
TEST:
  EVAL_PERIOD: 28862
