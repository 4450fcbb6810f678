# A narrow MOTIFS on the detector that faster_rcnn_R_18_FPN.yaml leaves.
_BASE_: faster_rcnn_R_18_FPN.yaml
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  WEIGHTS: output/custom/faster_rcnn_R_18_FPN/model_final.pth
  ROI_HEADS:
    NAME: RelationHeads
  RELATION_HEAD:
    POOLER_RESOLUTION: 5
    FEATURE_DIM: 256
    UNION_CHANNELS: 16
    MASK_CHANNELS: 16
    EMBEDDING_DIM: 32
    POSITION_DIMS: [32, 64]
    HIDDEN_DIM: 64
    FREQUENCY_BIAS:
      OVERLAP_ONLY: False
    PAIR_GEOMETRY: True
    FEATURE_DROPOUT: 0.2
DETECTOR_CACHE:
  MAX_GIB: 2.0
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.002
  WEIGHT_DECAY: 0.5
OUTPUT_DIR: output/custom/motifs_sgdet_R_18_FPN
