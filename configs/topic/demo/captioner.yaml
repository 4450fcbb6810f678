# Up-Down on image captions and relational captions.
_BASE_: Base-Topic.yaml
SOLVER:
  MAX_ITER: 1200
