_BASE_: Base-GBNet-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
SOLVER:
  BASE_LR: 0.0004  # 0.0001 an image
  STEPS: [72154]  # 5 epochs
  MAX_ITER: 144308  # 10 epochs
OUTPUT_DIR: output/vg150/gbnet_predcls_X_101_FPN
