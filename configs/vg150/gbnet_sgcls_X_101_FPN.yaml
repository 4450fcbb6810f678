# Goes on from the PredCls run.
_BASE_: Base-GBNet-X101.yaml
MODEL:
  WEIGHTS: output/vg150/gbnet_predcls_X_101_FPN/model_final.pth
  RELATION_HEAD:
    TASK: sgcls
SOLVER:
  BASE_LR: 0.00004  # 0.00001 an image
  MAX_ITER: 216461  # 15 epochs
OUTPUT_DIR: output/vg150/gbnet_sgcls_X_101_FPN
