_BASE_: Base-Causal-X101.yaml
MODEL:
  RELATION_HEAD:
    CAUSAL_CONTEXT: MOTIFS
    TASK: sgdet
OUTPUT_DIR: output/vg150/causal_motifs_sgdet_X_101_FPN
