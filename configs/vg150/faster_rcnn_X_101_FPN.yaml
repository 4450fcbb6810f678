# Trains the published detector with its published recipe.
_BASE_: Base-RCNN-X101.yaml
MODEL:
  WEIGHTS: https://dl.fbaipublicfiles.com/detectron/ImageNetPretrained/20171220/X-101-32x8d.pkl
  RPN:
    BOUNDARY_THRESH: 0
    SMOOTH_L1_BETA: 0.1111111111
    PRE_NMS_TOPK_TRAIN: 12000
    POST_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TEST: 2000
  ROI_HEADS:
    NAME: LegacyROIHeads
    IOU_THRESHOLDS: [0.3, 0.5]
    IOU_LABELS: [0, -1, 1]
    BATCH_SIZE_PER_IMAGE: 256
    POSITIVE_FRACTION: 0.5
    PROPOSAL_APPEND_GT: False
  ROI_BOX_HEAD:
    SMOOTH_L1_BETA: 1.0
DATASETS:
  TRAIN: [vg150_objects_train]
  VAL: [vg150_objects_val]
  TEST: [vg150_objects_test]
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.008
  BIAS_LR_FACTOR: 2.0
  STEPS: [30000, 45000]
TEST:
  DETECTIONS_PER_IMAGE: 256
  EVAL_PERIOD: 10000
OUTPUT_DIR: output/vg150/faster_rcnn_X_101_FPN
