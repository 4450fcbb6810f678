_BASE_: Base-Transformer-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgdet
OUTPUT_DIR: output/vg150/transformer_sgdet_X_101_FPN
