# Transformer-RC: relational captions alone.
_BASE_: transformer_icrc.yaml
TOPIC:
  IMAGE_WEIGHT: 0.0
  RELATION_WEIGHT: 1.0
OUTPUT_DIR: output/topic/transformer_rc
