# UD: image captions alone.
_BASE_: updown_icrc.yaml
TOPIC:
  RELATION_WEIGHT: 0.0
OUTPUT_DIR: output/topic/updown
