_BASE_: Base-REACTpp-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
OUTPUT_DIR: output/vg150/reactpp_predcls_X_101_FPN
