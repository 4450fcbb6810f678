# REACT at the sizes of its PSG config. The authors' detector is a YOLO, so do not expect their
# figures or their speed. Batch, rate and schedule are those of PE-Net, which it is made from,
# and are not tuned. Unlike PE-Net, it takes glove.6B.200d.txt as its WORD_VECTORS.
_BASE_: Base-PENet-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: REACT
    # The detector's box head is wider, so the features cannot start from it.
    FEATURE_DIM: 1024
    EMBEDDING_DIM: 200
    PROTOTYPES:
      DIM: 1024
