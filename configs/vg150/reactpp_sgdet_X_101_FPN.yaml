_BASE_: Base-REACTpp-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgdet
OUTPUT_DIR: output/vg150/reactpp_sgdet_X_101_FPN
