# For the mosaics of tools/crowded_scenes.py, on which --fast is measured.
_BASE_: motifs.yaml
MODEL:
  WEIGHTS: output/demo/detector/model_final.pth
  RPN:
    PRE_NMS_TOPK_TEST: 2700
    POST_NMS_TOPK_TEST: 576
  DEBIAS:
    TRAIN_EST:
      MAX_IMAGES: 0
DATASETS:
  TRAIN: [output/crowded/data/train.jsonl]
  TEST: [output/crowded/data/test.jsonl]
INPUT:
  MIN_SIZE_TRAIN: [408]
  MIN_SIZE_TEST: 408
  MAX_SIZE_TRAIN: 512
  MAX_SIZE_TEST: 512
SOLVER:
  IMS_PER_BATCH: 1
TEST:
  DETECTIONS_PER_IMAGE: 80
  COUNTING_BASELINE: False
SEED: 0
OUTPUT_DIR: output/crowded
