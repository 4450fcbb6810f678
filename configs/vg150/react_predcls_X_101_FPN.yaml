_BASE_: Base-REACT-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
OUTPUT_DIR: output/vg150/react_predcls_X_101_FPN
