# Transformer-ICRC-label: importance from labels, which is the upper bound.
_BASE_: transformer_icrc_attn.yaml
TOPIC:
  IMPORTANCE:
    SUPERVISION: labels
OUTPUT_DIR: output/topic/transformer_icrc_label
