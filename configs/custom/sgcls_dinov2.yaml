# Learns your own classes from a few dozen photographs, and names and relates the boxes that it is
# given. Name your data with DATASETS.TRAIN, which may also have records without an image.
# The box classifier's settings were chosen on VRD-1k's training and validation images, by
# three-fold cross-validation. The class token, a second pool and a kernel gained next to nothing.
# The checkpoint, of about 90 MB, holds the backbone, so prediction downloads nothing.
_BASE_: boxes_only.yaml
MODEL:
  BACKBONE:
    NAME: build_timm_backbone
  TIMM:
    NAME: timm/vit_small_patch14_dinov2.lvd142m
    OUT_FEATURES: [last_feat]
  ROI_HEADS:
    IN_FEATURES: [last_feat]
  BOX_CLASSIFIER:
    ENABLED: True
  RELATION_HEAD:
    TASK: sgcls
DATASETS:
  IMAGES_OPTIONAL: True
INPUT:
  PATCHES:
    COUNT: 432
# It holds 1.5 KB a box, and lets each photograph pass the backbone only once.
DETECTOR_CACHE:
  MAX_GIB: 1.0
OUTPUT_DIR: output/custom/sgcls_dinov2
