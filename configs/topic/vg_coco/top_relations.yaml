# Captions from the top k relations: 30 epochs over 5,000 images. Set TOPIC.GRAPHS and TOPIC.TOP_K.
# The graphs must cover the training, validation and test images. `sgg-d2 topic caption` runs it.
_BASE_: Base-Topic.yaml
MODEL:
  RELATION_HEAD:
    EMBEDDING_DIM: 300  # To start from GloVe, add WORD_VECTORS glove.6B.300d.txt
TOPIC:
  HEAD: TopRelationsCaptioner
  FIRST_IMAGES: [5000, 100, 1000]
  NOAM_WIDTH: 0
  ADAM_BETAS: [0.9, 0.999]
  ADAM_EPS: 1.0e-8
  LSTM:
    ATTENTION_DIM: 512
    WORD_DIM: 512
SOLVER:
  BASE_LR: 0.0005
  WARMUP_ITERS: 0
  STEPS: []
  MAX_ITER: 12510
TEST:
  EVAL_PERIOD: 417
OUTPUT_DIR: output/topic/top_relations
