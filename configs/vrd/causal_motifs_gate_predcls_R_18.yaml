# A narrow causal predictor on MOTIFS, with gate fusion, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: Causal
    CAUSAL_FUSION: gate
OUTPUT_DIR: output/vrd_causal_motifs_gate
