# UD-ICRC-attn: importance from attention, which is the paper's method.
_BASE_: Base-Importance.yaml
MODEL:
  WEIGHTS: output/topic/updown_icrc/model_best.pth
OUTPUT_DIR: output/topic/updown_icrc_attn
