# Fine-tunes the built-in model on your own labelled boxes, with any classes and predicates.
# Name your data with DATASETS.TRAIN. The settings were chosen on VRD's and a robot's validation data.
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  # Or a model that was fine-tuned before. The names that stay keep their weights.
  WEIGHTS: sgg_d2://open_prior.pth
  DETECTOR_ON: False
  BACKBONE:
    NAME: build_no_backbone
  ROI_HEADS:
    NAME: RelationHeads
  RELATION_HEAD:
    TASK: predcls
    PREDICTOR: OpenPrior
    SCORING: biased
    PAIRS_PER_CHUNK: 4096
  # Slower than published, and from lower down: a rare predicate's few examples are a poor guide.
  DLFE:
    MOMENTUM: 0.01
    INITIAL_FREQUENCY: 0.003
INPUT:
  # No pixels are read, so nothing is resized.
  MIN_SIZE_TRAIN: [0]
  MIN_SIZE_TEST: 0
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 16
  BASE_LR: 0.05
  # MODEL.OPEN_PRIOR.REGULARIZATION takes its place.
  WEIGHT_DECAY: 0.0
  WEIGHT_DECAY_BIAS: 0.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 20
  MAX_ITER: 200
PREDICT:
  DETECTOR: google/owlvit-base-patch32
  BOX_SCORES: rank
SEED: 0
OUTPUT_DIR: output/custom/open_prior
