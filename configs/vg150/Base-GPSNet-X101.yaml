# OpenPSG's GPS-Net, with the authors' node priority loss. The authors' own network was not
# released, so do not expect their figures. Batch, rate and schedule are those of the base recipe,
# and are not tuned.
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: GPSNet
    SCORING: biased  # As in the published rows, and so for the plateau too.
    # OpenPSG's width. The detector's box head is wider, so the features cannot start from it.
    FEATURE_DIM: 1024
