# Retrieval, with the settings of SCAN's authors: 20 epochs over about 150,000 captions.
# To test a model's relations as queries, use --eval-only and name its graphs in TOPIC.GRAPHS.
_BASE_: Base-Topic.yaml
TOPIC:
  HEAD: SCAN
  NOAM_WIDTH: 0
  ADAM_BETAS: [0.9, 0.999]
  ADAM_EPS: 1.0e-8
SOLVER:
  IMS_PER_BATCH: 128
  BASE_LR: 0.0005
  WARMUP_ITERS: 0
  STEPS: [11700]
  MAX_ITER: 23400
  MAX_GRADIENT_NORM: 2.0
TEST:
  EVAL_PERIOD: 1170
OUTPUT_DIR: output/topic/scan
