_BASE_: Base-Causal-X101.yaml
MODEL:
  RELATION_HEAD:
    CAUSAL_CONTEXT: VCTree
    TASK: sgcls
OUTPUT_DIR: output/vg150/causal_vctree_sgcls_X_101_FPN
