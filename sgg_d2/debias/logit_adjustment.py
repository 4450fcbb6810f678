"""Post-hoc logit adjustment (Menon et al., 2021), which takes the class prior out of the scores."""

import torch
from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring
from sgg_d2.debias.frequencies import with_background
from sgg_d2.registry import DEBIASING_REGISTRY


@DEBIASING_REGISTRY.register()
class LogitAdjustment(Scoring):
    """Divides each predicate's probability by one more than its count in the training data."""

    name = "logit-adjust"
    is_estimated = False
    how_to_prepare = "run `sgg-d2 fit-scorings --train DATA` on them"
    training_counts: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        self.register_buffer("training_counts", torch.zeros(num_predicates))

    @property
    def is_ready(self) -> bool:
        return bool(self.training_counts.any())

    def start_from(self, counts: Tensor, num_images: int) -> None:
        self.training_counts.copy_(counts)

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities / with_background(self.training_counts + 1)
