_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: MOTIFS
    TASK: sgdet
OUTPUT_DIR: output/vg150/motifs_sgdet_X_101_FPN
