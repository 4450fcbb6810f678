_BASE_: Base-GPSNet-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgdet
OUTPUT_DIR: output/vg150/gpsnet_sgdet_X_101_FPN
