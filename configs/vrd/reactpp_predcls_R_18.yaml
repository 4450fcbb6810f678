# A narrow REACT++, in the place of MOTIFS. The base config gives it the added geometry.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: REACTpp
    ATTENTION_HEADS: 4
OUTPUT_DIR: output/vrd_reactpp
