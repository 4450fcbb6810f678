# UD-RC: relational captions alone.
_BASE_: updown_icrc.yaml
TOPIC:
  IMAGE_WEIGHT: 0.0
  RELATION_WEIGHT: 1.0
OUTPUT_DIR: output/topic/updown_rc
