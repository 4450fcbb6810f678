_BASE_: Base-Relation-R50.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: MOTIFS
    TASK: sgcls
OUTPUT_DIR: output/vg150/motifs_sgcls_R_50_FPN
