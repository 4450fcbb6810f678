# A narrow IMP, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: IMP
OUTPUT_DIR: output/vrd_imp
