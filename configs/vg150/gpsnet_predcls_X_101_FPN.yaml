_BASE_: Base-GPSNet-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: predcls
OUTPUT_DIR: output/vg150/gpsnet_predcls_X_101_FPN
