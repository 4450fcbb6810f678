# REACT at the sizes of its PSG config. The authors' detector is a YOLO, so do not expect their
# figures or their speed. Batch, rate and schedule are those of the base recipe.
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: REACT
    SCORING: biased  # As in the published rows, and so for the plateau too.
    # The detector's box head is wider, so the features cannot start from it.
    FEATURE_DIM: 1024
    PROTOTYPES:
      DIM: 1024
