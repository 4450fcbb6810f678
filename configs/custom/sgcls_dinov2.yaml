# Learns your own classes from a few dozen photographs, and labels the boxes that it is given.
# Name your data with DATASETS.TRAIN. The settings were chosen on VRD's training and validation data.
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  DETECTOR_ON: False
  BACKBONE:
    NAME: build_timm_backbone
  TIMM:
    NAME: timm/vit_small_patch14_dinov2.lvd142m
    OUT_FEATURES: [last_feat]
  ROI_HEADS:
    NAME: RelationHeads
    IN_FEATURES: [last_feat]
  BOX_CLASSIFIER:
    ENABLED: True
  RELATION_HEAD:
    TASK: sgcls
    PREDICTOR: FREQ
    SCORING: biased
    FREQUENCY_BIAS:
      OVERLAP_ONLY: False
INPUT:
  PATCHES:
    COUNT: 432
DATALOADER:
  NUM_WORKERS: 0
# It holds 1.5 KB a box, and lets each photograph pass the backbone only once.
DETECTOR_CACHE:
  MAX_GIB: 1.0
SEED: 0
OUTPUT_DIR: output/custom/sgcls_dinov2
