# A narrow Transformer, in the place of MOTIFS.
_BASE_: motifs_predcls_R_18.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: Transformer
    ATTENTION_HEADS: 4
    TRANSFORMER:
      OBJECT_LAYERS: 2
      EDGE_LAYERS: 1
      KEY_DIM: 64
      VALUE_DIM: 64
      INNER_DIM: 128
OUTPUT_DIR: output/vrd_transformer
