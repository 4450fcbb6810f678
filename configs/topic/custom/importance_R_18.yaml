# The importance head, from the attention of the captioner that updown_R_18.yaml leaves.
_BASE_: Base-R18.yaml
MODEL:
  WEIGHTS: output/topic/updown_R_18/model_final.pth
TOPIC:
  IMPORTANCE:
    SUPERVISION: attention
SOLVER:
  MAX_ITER: 300
OUTPUT_DIR: output/topic/importance_R_18
