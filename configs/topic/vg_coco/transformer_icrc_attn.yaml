# Transformer-ICRC-attn: importance from attention.
_BASE_: Base-Importance.yaml
MODEL:
  WEIGHTS: output/topic/transformer_icrc/model_best.pth
TOPIC:
  CAPTIONER: Transformer
  FEATURES:
    WIDTH: 512
OUTPUT_DIR: output/topic/transformer_icrc_attn
