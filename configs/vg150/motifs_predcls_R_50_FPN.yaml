_BASE_: Base-Relation-R50.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: MOTIFS
    TASK: predcls
OUTPUT_DIR: output/vg150/motifs_predcls_R_50_FPN
