# The authors' detector: ResNeXt-101 64x4d with an FPN, for the 3,000 classes of their data.
_BASE_: ../../vg150/Base-RCNN-FPN.yaml
MODEL:
  RESNETS:
    DEPTH: 101
    NUM_GROUPS: 64
    WIDTH_PER_GROUP: 4
    STRIDE_IN_1X1: False
  ROI_HEADS:
    NUM_CLASSES: 3000
    SCORE_THRESH_TEST: 0.05
    NMS_THRESH_TEST: 0.5
  ROI_BOX_HEAD:
    FC_DIM: 4096
    POOLER_SAMPLING_RATIO: 2
# As `sgg-d2 topic build-data --output datasets/vg_coco` writes them.
DATASETS:
  TRAIN: [datasets/vg_coco/train.jsonl]
  VAL: [datasets/vg_coco/val.jsonl]
  TEST: [datasets/vg_coco/test.jsonl]
INPUT:
  MIN_SIZE_TRAIN: [800]
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
TEST:
  DETECTIONS_PER_IMAGE: 30
