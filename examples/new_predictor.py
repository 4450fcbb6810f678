"""A new predictor: no context model, only an MLP on the two objects and their union.

This file is `sgg-d2` with that predictor registered:
    python examples/new_predictor.py train --config-file C MODEL.RELATION_HEAD.PREDICTOR PairMLP
"""

import sys

from detectron2.config import CfgNode
from torch import nn

from sgg_d2.cli import main
from sgg_d2.modeling import RELATION_PREDICTOR_REGISTRY, RelationPredictor
from sgg_d2.modeling.predictors import Context, ObjectBatch, PairBatch, PairScores


@RELATION_PREDICTOR_REGISTRY.register()
class PairMLP(RelationPredictor):
    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        head, num_labels = cfg.MODEL.RELATION_HEAD, cfg.MODEL.ROI_HEADS.NUM_CLASSES + 1
        self.from_features = nn.Linear(head.FEATURE_DIM, 2 * head.FEATURE_DIM)
        self.from_labels = nn.Linear(num_labels, 2 * head.FEATURE_DIM)
        self.classifier = nn.Linear(head.FEATURE_DIM, head.NUM_PREDICATES + 1)

    def encode(self, objects: ObjectBatch) -> Context:
        roles = self.from_features(objects.features) + self.from_labels(objects.evidence)
        logits = objects.evidence.clamp(min=1e-9).log()  # The detector's labels stand.
        return Context(logits, logits[:, :-1].argmax(dim=1), *roles.chunk(2, dim=1))

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        both = context.as_subject[pairs.subjects] + context.as_object[pairs.objects]
        features = (both + pairs.union_features()).relu()
        return PairScores(self.classifier(features), features)


if __name__ == "__main__":
    sys.exit(main())
