"""The loss weighting of Predicate-Correlation Perception Learning (Yan et al., 2020).

It has the form in which Chiou et al. (2021) compare it, without the paper's graph encoder.
"""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias.base import TrainingMethod, TrainingPairs, weighted_cross_entropy
from sgg_d2.errors import InputError
from sgg_d2.registry import DEBIASING_REGISTRY

_SMALLEST_DISTANCE = 0.09
_CENTER_RATE = 0.5


@DEBIASING_REGISTRY.register()
class PCPL(TrainingMethod):
    """Weighs a label the more, the farther the centre of its pair features is from the others'.

    Attributes:
        centers: (K + 1, D) a running mean of the pair features of each label.
    """

    name = "pcpl"
    centers: Tensor

    def __init__(self, num_predicates: int, feature_dim: int) -> None:
        super().__init__(num_predicates)
        self.expect_features(feature_dim)

    def expect_features(self, width: int) -> None:
        same_on_every_rank = torch.Generator().manual_seed(0)
        centers = torch.randn(self.num_predicates + 1, width, generator=same_on_every_rank)
        self.register_buffer("centers", centers)

    @classmethod
    def build(cls, cfg: CfgNode) -> "PCPL":
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES, cfg.MODEL.RELATION_HEAD.FEATURE_DIM)

    @property
    def weights(self) -> Tensor:
        """The (K + 1,) weight of each label in the loss."""
        distances = torch.cdist(
            self.centers, self.centers, compute_mode="donot_use_mm_for_euclid_dist"
        ).mean(dim=1)
        least, most = distances.aminmax()
        return (distances - least + _SMALLEST_DISTANCE) / (most - least).clamp(min=1e-6)

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        return {"loss_predicate": weighted_cross_entropy(batch.logits, batch.labels, self.weights)}

    def observe(self, batch: TrainingPairs) -> Sequence[Tensor]:
        features, labels = batch.features.float(), batch.labels
        if (width := features.shape[1]) != self.centers.shape[1]:
            raise InputError(f"for PCPL, the predictor must set `pair_feature_dim` to {width}")
        totals = torch.zeros_like(self.centers).index_add_(0, labels, features)
        counts = totals.new_zeros(len(totals), 1)
        return totals, counts.index_add_(0, labels, totals.new_ones(len(labels), 1))

    def update(self, sums: Sequence[Tensor]) -> None:
        totals, counts = sums
        self.centers -= _CENTER_RATE * (counts * self.centers - totals) / (counts + 1)
