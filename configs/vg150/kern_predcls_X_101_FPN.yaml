_BASE_: Base-KERN-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
SOLVER:
  MAX_ITER: 577230  # 20 epochs of 57,723 images. The authors train for 20 to 30.
  CHECKPOINT_PERIOD: 28862  # An epoch
  PLATEAU:
    ENABLED: False
TEST:
  EVAL_PERIOD: 28862
OUTPUT_DIR: output/vg150/kern_predcls_X_101_FPN
