_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: VCTree
    TASK: predcls
OUTPUT_DIR: output/vg150/vctree_predcls_X_101_FPN
