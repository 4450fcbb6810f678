# Up-Down. Without captions set TOPIC.IMAGE_WEIGHT 0, and without relations RELATION_WEIGHT 0.
_BASE_: Base-R18.yaml
SOLVER:
  MAX_ITER: 1000
OUTPUT_DIR: output/topic/updown_R_18
