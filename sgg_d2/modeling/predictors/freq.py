"""FREQ (Zellers et al., 2018), the baseline that only counts the training data's triplets.

Its one option is MODEL.RELATION_HEAD.FREQUENCY_BIAS.OVERLAP_ONLY. False counts and relates all
pairs, and not only those whose boxes intersect.
"""

from functools import partial

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.layers.boxes import overlapping
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.labelling import known_labels
from sgg_d2.modeling.predictors.pair_table import PairTableModule, counts_of
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures.instances import Detections


@RELATION_PREDICTOR_REGISTRY.register()
class FREQ(PairTableModule, RelationPredictor):
    """Predicts each predicate as often as the two labels had it in the training data.

    Nothing is trained, and the detector's labels stand. With FREQUENCY_BIAS.OVERLAP_ONLY it is
    FREQ+Overlap, which relates only boxes that intersect.

    Attributes:
        counts: (C + 1, C + 1, K + 1) by subject label, object label and predicate, or if that is
            too large (S, K + 1) for the `seen_pairs`.
    """

    reads_pixels = False
    counts: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        head, num_labels = cfg.MODEL.RELATION_HEAD, cfg.MODEL.ROI_HEADS.NUM_CLASSES + 1
        shape = num_labels, num_labels, head.NUM_PREDICATES + 1
        super().__init__("counts", shape, value=1.0, is_learnt=False)
        self.overlap_only = head.FREQUENCY_BIAS.OVERLAP_ONLY

    def start_from(self, prior: DataPrior) -> None:
        counts = prior.label_pair_counts()
        if self.seen_pairs is None:
            self.counts.copy_(torch.from_numpy(np.asarray(counts)))
        else:
            self.fill(self.pairs_to_hold(counts), partial(counts_of, counts))

    def encode(self, objects: ObjectBatch) -> Context:
        no_features = objects.features  # (N, 0), since no pixels are read.
        logits = objects.evidence.log()
        return Context(
            logits, known_labels(objects), no_features, no_features, labels_are_final=True
        )

    def select_pairs(self, image: Detections, labels: Tensor, pairs: Tensor) -> Tensor:
        """Keeps the (P, 2) pairs whose labels ever had a relation.

        FREQ+Overlap first drops the pairs whose boxes are apart, unless all are.
        """
        if self.overlap_only:
            pairs = overlapping(image.boxes, pairs)
        return pairs[self.look_up(*labels[pairs].unbind(dim=1))[:, :-1].any(dim=1)]

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        counts = self.look_up(*pairs.ends_of(context.labels))
        return PairScores(counts.log(), counts)
