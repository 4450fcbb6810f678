# IMP as Scene-Graph-Benchmark.pytorch has it. Batch and schedule are those of the base recipe.
# It takes no word vectors.
_BASE_: Base-Relation-X101.yaml
MODEL:
  RELATION_HEAD:
    PREDICTOR: IMP
    SCORING: biased  # As in the published rows, and so for the plateau too.
SOLVER:
  # The layers that turn pooled pixels into features learn at a tenth of the rate.
  LR_FACTORS:
    - [object_features.mlp, 0.1]
    - [union_features.mlp, 0.1]
    - [union_features.reduce_channels, 0.1]
