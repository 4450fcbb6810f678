# A narrow causal predictor on MOTIFS, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: Causal
OUTPUT_DIR: output/vrd_causal_motifs
