_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: VCTree
    TASK: sgdet
OUTPUT_DIR: output/vg150/vctree_sgdet_X_101_FPN
