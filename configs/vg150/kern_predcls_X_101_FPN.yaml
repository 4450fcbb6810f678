_BASE_: Base-KERN-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
SOLVER:
  PLATEAU:
    ENABLED: False
OUTPUT_DIR: output/vg150/kern_predcls_X_101_FPN
