# UD-ICRC-label: importance from labels, which is the upper bound.
_BASE_: updown_icrc_attn.yaml
TOPIC:
  IMPORTANCE:
    SUPERVISION: labels
OUTPUT_DIR: output/topic/updown_icrc_label
