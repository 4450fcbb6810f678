_BASE_: Base-RCNN-R50.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-50.pkl
DATASETS:
  TRAIN: [vg150_objects_train]
  VAL: [vg150_objects_val]
  TEST: [vg150_objects_test]
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.01
  WARMUP_FACTOR: 0.001
  STEPS: [30000, 45000]
TEST:
  EVAL_PERIOD: 10000
OUTPUT_DIR: output/vg150/faster_rcnn_R_50_FPN
