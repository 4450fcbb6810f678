_BASE_: Base-Transformer-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
OUTPUT_DIR: output/vg150/transformer_predcls_X_101_FPN
