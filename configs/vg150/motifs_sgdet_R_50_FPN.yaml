_BASE_: Base-Relation-R50.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: MOTIFS
    TASK: sgdet
OUTPUT_DIR: output/vg150/motifs_sgdet_R_50_FPN
