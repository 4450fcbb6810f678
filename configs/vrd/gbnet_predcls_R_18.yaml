# A narrow GB-Net, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: GBNet
OUTPUT_DIR: output/vrd_gbnet
