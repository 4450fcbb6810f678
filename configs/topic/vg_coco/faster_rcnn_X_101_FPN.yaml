# The frozen detector of all other configs here. The recipe is that of VG150's detector, since the
# authors' is not published, and it predicts no attributes.
_BASE_: Base-Detector.yaml
MODEL:
  WEIGHTS: https://dl.fbaipublicfiles.com/detectron/ImageNetPretrained/FBResNeXt/X-101-64x4d.pkl
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.008
  STEPS: [30000, 45000]
OUTPUT_DIR: output/topic/faster_rcnn_X_101_FPN
