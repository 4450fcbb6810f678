# A relation head a quarter as wide, with a quarter of the batch, on the R-50 detector.
# Train faster_rcnn_R_50_FPN.yaml first. The settings are neither published nor tuned.
_BASE_: Base-RCNN-R50.yaml
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  WEIGHTS: output/vg150/faster_rcnn_R_50_FPN/model_final.pth
  ROI_HEADS:
    NAME: RelationHeads
  RELATION_HEAD:
    FEATURE_DIM: 1024
  DEBIAS:
    TRAIN_EST:
      MAX_IMAGES: 0  # A pass over 57,000 images: ask for it with -1, or with `sgg-d2 fit-scorings`.
DATASETS:
  TRAIN: [vg150_train]
  VAL: [vg150_val]
  TEST: [vg150_test]
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.12
  STEPS: []
  MAX_GRADIENT_NORM: 5.0
  PLATEAU:
    ENABLED: True
TEST:
  DETECTIONS_PER_IMAGE: 64
  EVAL_PERIOD: 2000
