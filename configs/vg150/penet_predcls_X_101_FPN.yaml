_BASE_: Base-PENet-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
TEST:
  # The published figures have this step, which those of the other predictors lack.
  RELATION_NMS: True
OUTPUT_DIR: output/vg150/penet_predcls_X_101_FPN
