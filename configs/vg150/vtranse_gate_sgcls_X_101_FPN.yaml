_BASE_: Base-VTransE-X101.yaml
MODEL:
  RELATION_HEAD:
    CAUSAL_FUSION: gate
    TASK: sgcls
OUTPUT_DIR: output/vg150/vtranse_gate_sgcls_X_101_FPN
