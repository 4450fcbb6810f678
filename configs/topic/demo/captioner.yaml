# Up-Down on image captions and relational captions.
_BASE_: Base-Topic.yaml
TOPIC:
  PAIRS_PER_IMAGE: 4  # Of about 9, to keep the demo short.
SOLVER:
  MAX_ITER: 1200
