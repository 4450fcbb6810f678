_BASE_: Base-IMP-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgdet
OUTPUT_DIR: output/vg150/imp_sgdet_X_101_FPN
