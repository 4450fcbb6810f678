_BASE_: Base-VTransE-X101.yaml
MODEL:
  RELATION_HEAD:
    CAUSAL_FUSION: gate
    TASK: predcls
OUTPUT_DIR: output/vg150/vtranse_gate_predcls_X_101_FPN
