"""Post-hoc logit adjustment (Menon et al., 2021), which takes the class prior out of the scores."""

import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring
from sgg_d2.debias.frequencies import with_background
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.instances import host_copy


@DEBIASING_REGISTRY.register()
class LogitAdjustment(Scoring):
    """Divides each predicate's probability by one more than its count in the training data.

    Attributes:
        is_linear: whether a strength s below 1 multiplies by (1 - s) + s * mean(n) / n, for those
            counts n, and not by n to the power of -s. That is what a triplet adds to a weighted sum
            of recall and mean recall, so it leaves the order of the common predicates nearly alone.
    """

    name = "logit-adjust"
    is_estimated = False
    is_linear = False
    how_to_prepare = "run `sgg-d2 fit-scorings --train DATA` on them"
    training_counts: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        self.register_buffer("training_counts", torch.zeros(num_predicates))

    @classmethod
    def build(cls, cfg: CfgNode) -> "LogitAdjustment":
        method = cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES)
        method.is_linear = cfg.MODEL.DEBIAS.LOGIT_ADJUST.LINEAR
        return method

    @property
    def is_ready(self) -> bool:
        return bool(host_copy(self.training_counts).any())

    def start_from(self, counts: Tensor, num_images: int) -> None:
        self.training_counts.copy_(counts)

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities / with_background(self.training_counts + 1)

    def temper(self, biased: Tensor, full: Tensor, strength: float) -> Tensor:
        if not (self.is_linear and 0 < strength < 1):
            return super().temper(biased, full, strength)
        mean_count = (self.training_counts + 1).mean().expand_as(self.training_counts)
        return biased.lerp(full * with_background(mean_count), strength)
