# UD-ICRC: Up-Down on image captions and relational captions.
_BASE_: Base-Topic.yaml
TOPIC:
  RELATION_WEIGHT: 0.7
OUTPUT_DIR: output/topic/updown_icrc
