# An ordinary detectron2 Faster R-CNN, for smaller budgets.
_BASE_: Base-RCNN-FPN.yaml
MODEL:
  RPN:
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
SOLVER:
  AMP:
    ENABLED: True
