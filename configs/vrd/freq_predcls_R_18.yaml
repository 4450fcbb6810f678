# The baseline that only counts, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: FREQ
    SCORING: biased
    LAYOUT_PRIOR:
      ENABLED: False
OUTPUT_DIR: output/vrd_freq
