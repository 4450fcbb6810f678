_BASE_: Base-VTransE-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgdet
OUTPUT_DIR: output/vg150/vtranse_sgdet_X_101_FPN
