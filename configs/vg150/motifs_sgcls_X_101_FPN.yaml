_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: MOTIFS
    TASK: sgcls
OUTPUT_DIR: output/vg150/motifs_sgcls_X_101_FPN
