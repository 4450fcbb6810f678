_BASE_: Base-REACT-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgdet
OUTPUT_DIR: output/vg150/react_sgdet_X_101_FPN
