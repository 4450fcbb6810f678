_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: MOTIFS
    TASK: predcls
OUTPUT_DIR: output/vg150/motifs_predcls_X_101_FPN
