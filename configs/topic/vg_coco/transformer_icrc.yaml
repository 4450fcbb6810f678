# Transformer-ICRC: the Transformer on image captions and relational captions.
_BASE_: Base-Topic.yaml
TOPIC:
  CAPTIONER: Transformer
  NOAM_WIDTH: 512
  FEATURES:
    WIDTH: 512
OUTPUT_DIR: output/topic/transformer_icrc
