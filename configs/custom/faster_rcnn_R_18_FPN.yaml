# A small detector for a small data set, from an ImageNet ResNet-18. Name your data with DATASETS.TRAIN.
MODEL:
  BACKBONE:
    NAME: build_timm_fpn_backbone
  TIMM:
    NAME: timm/resnet18.a1_in1k
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    OUT_CHANNELS: 64
  ANCHOR_GENERATOR:
    SIZES: [[24, 36], [56, 84], [128, 192]]
    OFFSET: 0.5
  RPN:
    IN_FEATURES: [p3, p4, p5]
    PRE_NMS_TOPK_TRAIN: 500
    POST_NMS_TOPK_TRAIN: 200
    PRE_NMS_TOPK_TEST: 500
    POST_NMS_TOPK_TEST: 200
  ROI_HEADS:
    NAME: StandardROIHeads
    IN_FEATURES: [p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 64
    SCORE_THRESH_TEST: 0.2
    NMS_THRESH_TEST: 0.3
  ROI_BOX_HEAD:
    NAME: FastRCNNConvFCHead
    NUM_FC: 2
    FC_DIM: 256
    POOLER_RESOLUTION: 5
    POOLER_SAMPLING_RATIO: 2
INPUT:
  MIN_SIZE_TRAIN: [256]
  MIN_SIZE_TEST: 256
  MAX_SIZE_TRAIN: 448
  MAX_SIZE_TEST: 448
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 2
  BASE_LR: 0.0003
  WEIGHT_DECAY: 0.05
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 20
  # Enough for tens of images. Allow about 30 steps an image.
  MAX_ITER: 300
  MAX_GRADIENT_NORM: 5.0
TEST:
  DETECTIONS_PER_IMAGE: 30
SEED: 0
OUTPUT_DIR: output/custom/faster_rcnn_R_18_FPN
