# Retrieval, for `sgg-d2 topic search`.
_BASE_: Base-R18.yaml
TOPIC:
  HEAD: SCAN
  SCAN:
    JOINT_DIM: 128
    WORD_DIM: 64
    ALL_NEGATIVES_ITERS: 300
SOLVER:
  IMS_PER_BATCH: 32
  MAX_ITER: 600
OUTPUT_DIR: output/topic/scan_R_18
