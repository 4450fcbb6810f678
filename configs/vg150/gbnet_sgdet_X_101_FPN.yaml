# As published, this is not trained: run it with --eval-only, on the weights of the PredCls run.
_BASE_: Base-GBNet-X101.yaml
MODEL:
  WEIGHTS: output/vg150/gbnet_predcls_X_101_FPN/model_final.pth
  RELATION_HEAD:
    TASK: sgdet
    OVERLAPPING_PAIRS_ONLY: True
TEST:
  DETECTIONS_PER_IMAGE: 64
OUTPUT_DIR: output/vg150/gbnet_sgdet_X_101_FPN
