_BASE_: Base-Transformer-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgcls
OUTPUT_DIR: output/vg150/transformer_sgcls_X_101_FPN
