# A narrow PE-Net, in the place of MOTIFS.
_BASE_: motifs.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: PENet
