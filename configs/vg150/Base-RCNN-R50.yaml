# An ordinary detectron2 Faster R-CNN, for smaller budgets. Its settings are not tuned.
# It keeps the adaptive POOLER_SAMPLING_RATIO, which reads every pixel of a union box, so its pairs
# are nearly as slow as X-101's.
_BASE_: Base-RCNN-FPN.yaml
MODEL:
  RPN:
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
SOLVER:
  AMP:
    ENABLED: True
