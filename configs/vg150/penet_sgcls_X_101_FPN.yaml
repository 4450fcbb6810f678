_BASE_: Base-PENet-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgcls
TEST:
  # The published figures have this step, which those of the other predictors lack.
  # They also have a slip in the ranking, which RELATION_NMS_AS_PUBLISHED True repeats.
  RELATION_NMS: True
OUTPUT_DIR: output/vg150/penet_sgcls_X_101_FPN
