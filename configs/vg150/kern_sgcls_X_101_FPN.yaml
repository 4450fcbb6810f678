# Goes on from the PredCls run. We know of no published length, so a plateau ends it.
_BASE_: Base-KERN-X101.yaml
MODEL:
  WEIGHTS: output/vg150/kern_predcls_X_101_FPN/model_final.pth
  RELATION_HEAD:
    TASK: sgcls
OUTPUT_DIR: output/vg150/kern_sgcls_X_101_FPN
