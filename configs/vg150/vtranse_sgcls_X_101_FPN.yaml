_BASE_: Base-VTransE-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgcls
OUTPUT_DIR: output/vg150/vtranse_sgcls_X_101_FPN
