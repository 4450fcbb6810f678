"""Reweight: cross-entropy in which rare predicates count for more."""

import torch
from torch import Tensor

from sgg_d2.debias.base import DEBIASING_REGISTRY, TrainingMethod, TrainingPairs
from sgg_d2.debias.losses import weighted_cross_entropy

_BACKGROUND_PER_RELATION = 3


@DEBIASING_REGISTRY.register()
class Reweight(TrainingMethod):
    """A label weighs one over the root of its count, as in the reference."""

    name = "reweight"
    weights: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        self.register_buffer("weights", torch.ones(num_predicates + 1))

    def start_from(self, counts: Tensor, num_images: int) -> None:
        of_background = _BACKGROUND_PER_RELATION * counts.sum(dim=0, keepdim=True)
        # A flip can produce a predicate that the data never has.
        self.weights.copy_(torch.cat([counts, of_background]).clamp(min=1).rsqrt())

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        return {"loss_predicate": weighted_cross_entropy(batch.logits, batch.labels, self.weights)}
