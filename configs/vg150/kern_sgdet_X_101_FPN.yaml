# Goes on from the SGCls run. We know of no published length, so a plateau ends it.
_BASE_: Base-KERN-X101.yaml
MODEL:
  WEIGHTS: output/vg150/kern_sgcls_X_101_FPN/model_final.pth
  RELATION_HEAD:
    TASK: sgdet
    OVERLAPPING_PAIRS_ONLY: True
TEST:
  DETECTIONS_PER_IMAGE: 64
OUTPUT_DIR: output/vg150/kern_sgdet_X_101_FPN
