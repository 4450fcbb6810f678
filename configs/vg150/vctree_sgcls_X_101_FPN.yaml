_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: VCTree
    TASK: sgcls
OUTPUT_DIR: output/vg150/vctree_sgcls_X_101_FPN
