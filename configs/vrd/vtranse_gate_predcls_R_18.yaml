# A narrow VTransE with gate fusion, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: VTransE
    CAUSAL_FUSION: gate
    VTRANSE:
      RELABEL_GIVEN: False  # Its classifier would not learn 100 classes in so few steps.
OUTPUT_DIR: output/vrd_vtranse_gate
