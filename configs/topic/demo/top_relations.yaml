# Captions from the best relations in TOPIC.GRAPHS.
_BASE_: Base-Topic.yaml
TOPIC:
  HEAD: TopRelationsCaptioner
SOLVER:
  MAX_ITER: 600
