# The baseline for relational captions: 20 epochs of about 3,750 steps.
_BASE_: Base-Topic.yaml
TOPIC:
  CAPTIONER: TriLSTM
  IMAGE_WEIGHT: 0.0
  RELATION_WEIGHT: 1.0
  NOAM_WIDTH: 512
  LSTM:
    WORD_DIM: 512
SOLVER:
  IMS_PER_BATCH: 8
  WARMUP_ITERS: 3000
TEST:
  EVAL_PERIOD: 3750
OUTPUT_DIR: output/topic/trilstm
