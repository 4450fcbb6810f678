# For a small data set and given boxes: a narrow MOTIFS on a frozen ImageNet ResNet-18.
# Name your data with DATASETS.TRAIN. The settings were chosen on VRD-1k's training and validation
# images. A few hundred images are soon memorised, which the short training, the dropouts and the
# weight decay counter. sgg_d2/modeling/backbones/timm.py says how to take a vision transformer.
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  DETECTOR_ON: False
  BACKBONE:
    NAME: build_timm_backbone
  TIMM:
    NAME: timm/resnet18.a1_in1k
    OUT_FEATURES: [res4]
  ROI_HEADS:
    NAME: RelationHeads
  ROI_BOX_HEAD:
    POOLER_SAMPLING_RATIO: 2
  RELATION_HEAD:
    TASK: predcls
    IN_FEATURES: [res4]
    POOLER_RESOLUTION: 3
    FEATURE_DIM: 128
    UNION_CHANNELS: 32
    MASK_CHANNELS: 16
    EMBEDDING_DIM: 32
    POSITION_DIMS: [32, 64]
    HIDDEN_DIM: 64
    # The layout prior takes the table's place. It knows more, and memorises less.
    FREQUENCY_BIAS:
      ENABLED: False
      OVERLAP_ONLY: False
    LAYOUT_PRIOR:
      ENABLED: True
    PAIR_GEOMETRY: True
    VISUAL_DROPOUT: 0.5
    FEATURE_DROPOUT: 0.2
  # Slower than published, and from lower down: a rare predicate's few examples are a poor guide.
  DLFE:
    MOMENTUM: 0.01
    INITIAL_FREQUENCY: 0.003
INPUT:
  MIN_SIZE_TRAIN: [320]
  MIN_SIZE_TEST: 320
  MAX_SIZE_TRAIN: 512
  MAX_SIZE_TEST: 512
DATALOADER:
  NUM_WORKERS: 0
DETECTOR_CACHE:
  MAX_GIB: 2.0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 8
  BASE_LR: 0.002
  # Strong on purpose: MOTIFS should change the prior's logits only where it has good reason.
  WEIGHT_DECAY: 2.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 30
  MAX_ITER: 300
  MAX_GRADIENT_NORM: 5.0
TEST:
  COUNTING_BASELINE: True
SEED: 0
OUTPUT_DIR: output/custom/motifs_predcls_R_18
