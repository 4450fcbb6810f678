_BASE_: Base-Causal-X101.yaml
MODEL:
  RELATION_HEAD:
    CAUSAL_CONTEXT: MOTIFS
    CAUSAL_FUSION: gate
    TASK: predcls
OUTPUT_DIR: output/vg150/causal_motifs_gate_predcls_X_101_FPN
