# For a small data set and given boxes: narrow topic models on a frozen ImageNet ResNet-18.
# Name your data with DATASETS.TRAIN.
_BASE_: ../../custom/motifs_predcls_R_18.yaml
MODEL:
  META_ARCHITECTURE: TopicRCNN
  TIMM:
    OUT_FEATURES: [res5]
  ROI_HEADS:
    NAME: TopicROIHeads
  RELATION_HEAD:
    IN_FEATURES: [res5]
    POOLER_RESOLUTION: 1
TOPIC:
  MIN_WORD_COUNT: 2
  DROPOUT: 0.2
  FEATURES:
    OBJECT_DIM: 256
    UNION_DIM: 64
    WIDTH: 128
  LSTM:
    HIDDEN_DIM: 128
    ATTENTION_DIM: 64
    WORD_DIM: 64
  IMPORTANCE:
    KEY_DIM: 64
    CLASS_DIM: 16
SOLVER:
  WEIGHT_DECAY: 0.1
  MAX_GRADIENT_NORM: 1.0
