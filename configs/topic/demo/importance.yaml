# The importance head, from the attention of the captioner that MODEL.WEIGHTS names.
_BASE_: Base-Topic.yaml
TOPIC:
  IMPORTANCE:
    SUPERVISION: attention
    # The paper aligns only annotated pairs, which leaves the scores of all others to chance.
    ALL_PAIRS: True
SOLVER:
  BASE_LR: 0.003
  MAX_ITER: 300
