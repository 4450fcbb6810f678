_BASE_: Base-IMP-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
OUTPUT_DIR: output/vg150/imp_predcls_X_101_FPN
