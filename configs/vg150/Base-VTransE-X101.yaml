# VTransE was published as a third context of the causal predictor, and shares its recipe.
_BASE_: Base-Causal-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: VTransE
