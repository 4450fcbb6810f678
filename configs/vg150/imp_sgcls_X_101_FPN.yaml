_BASE_: Base-IMP-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgcls
SOLVER:
  BASE_LR: 0.048  # 0.001 an image. At 0.01, SGCls is reported not to converge.
OUTPUT_DIR: output/vg150/imp_sgcls_X_101_FPN
