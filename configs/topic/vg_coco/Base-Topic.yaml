# The published recipe for a captioner, on annotated boxes. An epoch is about 2,500 steps.
# Train faster_rcnn_X_101_FPN.yaml first, then a captioner, and on an _icrc one its importance head.
_BASE_: Base-Detector.yaml
MODEL:
  META_ARCHITECTURE: TopicRCNN
  WEIGHTS: output/topic/faster_rcnn_X_101_FPN/model_final.pth
  ROI_HEADS:
    NAME: TopicROIHeads
  RELATION_HEAD:
    TASK: predcls
TOPIC:
  NOAM_WIDTH: 1024
SOLVER:
  OPTIMIZER: AdamW
  WEIGHT_DECAY: 0.0
  IMS_PER_BATCH: 12
  BASE_LR: 1.0  # A factor on the Noam rate.
  WARMUP_ITERS: 10000
  MAX_ITER: 75000
  MAX_GRADIENT_NORM: 0.5
  CHECKPOINT_PERIOD: 12500
TEST:
  EVAL_PERIOD: 2500
