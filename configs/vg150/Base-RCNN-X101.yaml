# The published detector. Published weights give their results only with every line of this.
_BASE_: Base-RCNN-FPN.yaml
MODEL:
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  PIXEL_STD: [1.0, 1.0, 1.0]
  BOX_CONVENTION: InclusiveBoxes
  RESNETS:
    DEPTH: 101
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 8
    STRIDE_IN_1X1: False
  ANCHOR_GENERATOR:
    NAME: LegacyAnchorGenerator
  PROPOSAL_GENERATOR:
    NAME: LegacyRPN
  RPN:
    PRE_NMS_TOPK_TEST: 6000
  ROI_HEADS:
    DETECTION_FILTER: LegacyFilter
  ROI_BOX_HEAD:
    FC_DIM: 4096
    POOLER_TYPE: ROIAlign
    POOLER_SAMPLING_RATIO: 2
INPUT:
  AUGMENTATIONS: LegacyAugmentations
