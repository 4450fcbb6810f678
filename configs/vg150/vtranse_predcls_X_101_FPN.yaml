_BASE_: Base-VTransE-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
OUTPUT_DIR: output/vg150/vtranse_predcls_X_101_FPN
