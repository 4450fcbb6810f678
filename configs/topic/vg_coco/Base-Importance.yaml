# The published recipe for an importance head: 12 epochs on a frozen captioner.
_BASE_: Base-Topic.yaml
TOPIC:
  NOAM_WIDTH: 0
  IMPORTANCE:
    SUPERVISION: attention
  TEST:
    DECODED_PAIRS: 100  # The sentences are the captioner's, so mAP and METEOR are too.
SOLVER:
  OPTIMIZER: SGD
  WEIGHT_DECAY: 0.0001
  WEIGHT_DECAY_BIAS: 0.0001
  WEIGHT_DECAY_NORM: 0.0001
  BASE_LR: 0.02
  WARMUP_ITERS: 500
  WARMUP_FACTOR: 0.3333333333
  STEPS: [20000, 27500]
  MAX_ITER: 30000
  MAX_GRADIENT_NORM: 35.0
