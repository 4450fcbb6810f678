# A narrow KERN, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: KERN
    HIDDEN_DIM: 32
    KERN:
      READOUT_DIM: 16
