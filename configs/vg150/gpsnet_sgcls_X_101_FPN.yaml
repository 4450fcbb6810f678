_BASE_: Base-GPSNet-X101.yaml
MODEL:
  RELATION_HEAD:
    TASK: sgcls
OUTPUT_DIR: output/vg150/gpsnet_sgcls_X_101_FPN
