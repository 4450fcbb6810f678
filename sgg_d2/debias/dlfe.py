"""Dynamic Label Frequency Estimation (Chiou et al., 2021).

It treats scene graph generation as learning from positive and unlabelled data. A model learns the
biased probability p(s = r | x) that a pair is *labelled* r. Dividing that by the label frequency
c_r = p(s = r | y = r) recovers the unbiased probability p(y = r | x) that r is true.

The estimate does not affect the gradient. Unlike in the authors' code, where each GPU has its own,
it is pooled over all processes. Where a pair has two true predicates, training shows one at a time,
so c includes the chance of being the one shown.
"""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring, TrainingPairs
from sgg_d2.debias.frequencies import EPSILON, sum_batch_examples, with_background
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.instances import host_copy


@DEBIASING_REGISTRY.register()
class DLFE(Scoring):
    """Divides by label frequencies that are exponential moving averages over training batches.

    Args:
        num_predicates: K.
        momentum: the weight of a new batch.
        initial_frequency: the estimate of every predicate until a batch has an example of it.

    Attributes:
        label_frequencies: (K + 1,) the estimates, with 1 for background.
        num_updates: how many training steps had an annotated pair.
    """

    name = "dlfe"
    label_frequencies: Tensor
    num_updates: Tensor

    def __init__(
        self, num_predicates: int, momentum: float = 0.1, initial_frequency: float = 0.03
    ) -> None:
        super().__init__(num_predicates)
        self.momentum = momentum
        frequencies = with_background(torch.full((num_predicates,), initial_frequency))
        self.register_buffer("label_frequencies", frequencies)
        self.register_buffer("num_updates", torch.tensor(0))

    @classmethod
    def build(cls, cfg: CfgNode) -> "DLFE":
        settings = cfg.MODEL.DLFE
        num_predicates = cfg.MODEL.RELATION_HEAD.NUM_PREDICATES
        return cls(num_predicates, settings.MOMENTUM, settings.INITIAL_FREQUENCY)

    @property
    def is_ready(self) -> bool:
        return bool(host_copy(self.num_updates) > 0)

    def observe(self, batch: TrainingPairs) -> Sequence[Tensor]:
        return sum_batch_examples(batch).unbind()

    def update(self, sums: Sequence[Tensor]) -> None:
        totals, counts = sums
        estimates = self.label_frequencies[:-1]
        moved = self.momentum * totals / counts + (1 - self.momentum) * estimates
        estimates.copy_(torch.where(counts > 0, moved, estimates))
        self.num_updates += counts.any()

    def forward(self, pairs: PairPredictions) -> Tensor:
        # Not renormalised: that would change the order between pairs, and so every recall.
        return pairs.probabilities / (self.label_frequencies + EPSILON)
