_BASE_: Base-Causal-X101.yaml
MODEL:
  RELATION_HEAD:
    CAUSAL_CONTEXT: VCTree
    CAUSAL_FUSION: gate
    TASK: sgcls
OUTPUT_DIR: output/vg150/causal_vctree_gate_sgcls_X_101_FPN
