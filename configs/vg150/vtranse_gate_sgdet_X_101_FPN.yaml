_BASE_: Base-VTransE-X101.yaml
MODEL:
  RELATION_HEAD:
    CAUSAL_FUSION: gate
    TASK: sgdet
OUTPUT_DIR: output/vg150/vtranse_gate_sgdet_X_101_FPN
