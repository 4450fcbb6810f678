# What `make vrd TASK=sgcls` runs.
_BASE_: ../custom/sgcls_dinov2.yaml
DATASETS:
  TRAIN: [vrd_train]
  VAL: [vrd_val]
  TEST: [vrd_test]
OUTPUT_DIR: output/vrd_sgcls
