# A narrow MOTIFS on the drawn world's detector, which MODEL.WEIGHTS names.
_BASE_: detector.yaml
MODEL:
  META_ARCHITECTURE: SceneGraphRCNN
  ROI_HEADS:
    NAME: RelationHeads
  RELATION_HEAD:
    POOLER_RESOLUTION: 4
    FEATURE_DIM: 128
    UNION_CHANNELS: 16
    MASK_CHANNELS: 8
    EMBEDDING_DIM: 16
    POSITION_DIMS: [16, 32]
    HIDDEN_DIM: 64
    PAIR_GEOMETRY: True
  DEBIAS:
    TRAIN_EST:
      MAX_IMAGES: 400  # Of 2,000, to keep the demo short.
INPUT:
  RANDOM_FLIP: none  # The world is mirrored at random already, and this halves the cache.
DETECTOR_CACHE:
  MAX_GIB: 0.5
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.003
  MAX_ITER: 600
TEST:
  COUNTING_BASELINE: True
