# The published recipe for a relation head on the published detector: SGD, in float16 on a GPU.
# Train faster_rcnn_X_101_FPN.yaml first, and then a head for each task. Two validations without a
# gain in R@100 cut the rate tenfold, and the third such plateau ends the run. They use the
# model's own scoring, so for a published baseline's schedule set MODEL.RELATION_HEAD.SCORING biased.
# Other predictors' configs keep what is here where we know of no published setting.
_BASE_: Base-RCNN-X101.yaml
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  # Where the detector's config leaves it. An imported detector serves as well.
  WEIGHTS: output/vg150/faster_rcnn_X_101_FPN/model_final.pth
  ROI_HEADS:
    NAME: RelationHeads
  # The published heads start from GloVe: add MODEL.RELATION_HEAD.WORD_VECTORS glove.6B.200d.txt
  DEBIAS:
    TRAIN_EST:
      MAX_IMAGES: 0  # A pass over 57,000 images: ask for it with -1, or with `sgg-d2 fit-scorings`.
DATASETS:
  TRAIN: [vg150_train]
  VAL: [vg150_val]
  TEST: [vg150_test]
SOLVER:
  IMS_PER_BATCH: 48
  # The paper's 0.01 is per image: its code multiplies it by the batch size.
  BASE_LR: 0.48
  # 0.1 + 0.9 t / 500 with t counted from 1, where detectron2 counts from 0.
  WARMUP_FACTOR: 0.1018
  WARMUP_ITERS: 499
  STEPS: []
  WEIGHT_DECAY_NORM: 0.0001
  MAX_GRADIENT_NORM: 5.0
  PLATEAU:
    ENABLED: True
  AMP:
    ENABLED: True
TEST:
  DETECTIONS_PER_IMAGE: 80
  EVAL_PERIOD: 2000
