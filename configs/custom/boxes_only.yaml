# Learns predicates from labels and boxes alone, so it needs no image files.
# Name your data with DATASETS.TRAIN. The settings were chosen on VRD's official training
# annotations: on a quarter of them, after training on 50 to 2,835 of the other images.
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  DETECTOR_ON: False
  BACKBONE:
    NAME: build_no_backbone
  ROI_HEADS:
    NAME: RelationHeads
  RELATION_HEAD:
    TASK: predcls
    PREDICTOR: LayoutNet
    SCORING: biased
    EMBEDDING_DIM: 64
    HIDDEN_DIM: 192
    FEATURE_DROPOUT: 0.2
    PAIRS_PER_IMAGE: 512
    POSITIVE_FRACTION: 0.5
    PAIRS_PER_CHUNK: 4096
  # Slower than published, and from lower down: a rare predicate's few examples are a poor guide.
  DLFE:
    MOMENTUM: 0.01
    INITIAL_FREQUENCY: 0.003
  DEBIAS:
    LOGIT_ADJUST:
      LINEAR: True
    TRAIN_EST:
      MAX_IMAGES: 2000
INPUT:
  # No pixels are read, so nothing is resized.
  MIN_SIZE_TRAIN: [0]
  MIN_SIZE_TEST: 0
DATALOADER:
  NUM_WORKERS: 0
  ASPECT_RATIO_GROUPING: False
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.3
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 100
  # Enough for about 5,000 images. Allow a step for every three. On VRD, twice as many did not help.
  MAX_ITER: 2000
TEST:
  COUNTING_BASELINE: True
PREDICT:
  BOX_SCORES: rank
SEED: 0
OUTPUT_DIR: output/custom/boxes_only
