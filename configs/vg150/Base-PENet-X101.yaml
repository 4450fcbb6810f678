# PE-Net's published recipe. It starts from GloVe: add MODEL.RELATION_HEAD.WORD_VECTORS glove.6B.300d.txt
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: PENet
    SCORING: biased  # As in the published rows. Evaluation reports the others too.
    EMBEDDING_DIM: 300
    PAIRS_PER_IMAGE: 512
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.008  # 0.001 an image
  STEPS: [28000, 48000]
  MAX_ITER: 60000
  PLATEAU:
    ENABLED: False
  AMP:
    ENABLED: False
