# What `make vrd TASK=sgcls` runs.
_BASE_: ../custom/sgcls_dinov2.yaml
MODEL:
  RELATION_HEAD:
    SCORING: auto
  DEBIAS:
    AUTO:
      # F@50 is nearly flat around its peak, where R@50 falls fast.
      MAX_RECALL_LOSS: 0.12
DATASETS:
  TRAIN: [vrd_train]
  VAL: [vrd_val]
  TEST: [vrd_test]
OUTPUT_DIR: output/vrd
