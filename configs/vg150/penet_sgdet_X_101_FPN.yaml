_BASE_: Base-PENet-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgdet
OUTPUT_DIR: output/vg150/penet_sgdet_X_101_FPN
