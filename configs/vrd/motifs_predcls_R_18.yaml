# What `make vrd` runs.
_BASE_: ../custom/motifs_predcls_R_18.yaml
DATASETS:
  TRAIN: [vrd_train]
  VAL: [vrd_val]
  TEST: [vrd_test]
TEST:
  EVAL_PERIOD: 100
OUTPUT_DIR: output/vrd
