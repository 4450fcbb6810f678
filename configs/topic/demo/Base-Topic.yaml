# Narrow topic models on the drawn world's detector. `sgg-d2 topic demo` fills in data and weights.
_BASE_: ../../demo/detector.yaml
MODEL:
  META_ARCHITECTURE: TopicRCNN
  ROI_HEADS:
    NAME: TopicROIHeads
  RELATION_HEAD:
    TASK: predcls
    # The detector has learnt to ignore the spotlight, which its last stage no longer shows.
    IN_FEATURES: [res2, res3]
    POOLER_RESOLUTION: 3
    EMBEDDING_DIM: 32
TOPIC:
  USE_BOX_HEAD: False
  DROPOUT: 0.0
  FEATURES:
    OBJECT_DIM: 96
    UNION_DIM: 64
    GEOMETRY_DIM: 32
    WIDTH: 64
  LSTM:
    HIDDEN_DIM: 64
    ATTENTION_DIM: 32
    WORD_DIM: 24
  TRANSFORMER:
    NUM_LAYERS: 2
    FEEDFORWARD_DIM: 64
    DROPOUT: 0.0
  IMPORTANCE:
    KEY_DIM: 64
    CLASS_DIM: 8
  CAPTIONS_PER_IMAGE: 2
  TEST:
    CUTOFFS: [1, 3, 5]
INPUT:
  RANDOM_FLIP: none  # The world is mirrored at random already.
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.006
  MAX_GRADIENT_NORM: 1.0
