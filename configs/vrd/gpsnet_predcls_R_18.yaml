# A narrow GPS-Net, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: GPSNet
OUTPUT_DIR: output/vrd_gpsnet
