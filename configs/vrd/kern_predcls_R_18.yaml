# A narrow KERN, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: KERN
    HIDDEN_DIM: 16
    KERN:
      READOUT_DIM: 8
OUTPUT_DIR: output/vrd_kern
