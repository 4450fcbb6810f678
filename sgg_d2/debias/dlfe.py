"""Dynamic Label Frequency Estimation (Chiou et al., 2021)."""

import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring

_EPSILON = 1e-5


class DLFE(Scoring):
    """Divides each predicate's probability by its label frequency.

    A label frequency is the chance that a true relation was annotated. The mean probability that
    the model gives a predicate on the pairs labelled with it estimates that chance. `observe`
    collects those probabilities, and `DLFEHook` sums them over ranks and calls `update`.
    """

    label_frequencies: Tensor
    num_updates: Tensor
    observations: Tensor

    def __init__(
        self, num_predicates: int, momentum: float = 0.1, initial_frequency: float = 0.03
    ) -> None:
        """`momentum` is the weight of the new batch."""
        super().__init__()
        self.momentum = momentum
        frequencies = torch.tensor([initial_frequency] * num_predicates + [1.0])
        self.register_buffer("label_frequencies", frequencies)
        self.register_buffer("num_updates", torch.tensor(0))
        self.register_buffer("observations", torch.zeros(2, num_predicates + 1), persistent=False)

    @classmethod
    def build(cls, cfg: CfgNode) -> "DLFE":
        settings = cfg.MODEL.DLFE
        num_predicates = cfg.MODEL.RELATION_HEAD.NUM_PREDICATES
        return cls(num_predicates, settings.MOMENTUM, settings.INITIAL_FREQUENCY)

    @property
    def is_ready(self) -> bool:
        return bool(self.num_updates > 0)

    @torch.no_grad()
    def observe(self, logits: Tensor, labels: Tensor) -> None:
        of_own_label = logits.float().softmax(dim=1).gather(1, labels[:, None])[:, 0]
        totals, counts = self.observations
        totals.index_add_(0, labels, of_own_label)
        counts.index_add_(0, labels, torch.ones_like(of_own_label))

    def pop_observations(self) -> Tensor:
        """(2, K + 1) the summed probability and the number of pairs since the last call."""
        observations = self.observations.clone()
        self.observations.zero_()
        return observations

    def update(self, observations: Tensor) -> None:
        """Moves the estimate of each predicate that occurs in the (2, K + 1) observations."""
        totals, counts = observations[:, :-1]
        occurs = (counts > 0) & totals.isfinite().all()
        estimates = self.label_frequencies[:-1]
        moved = self.momentum * totals / counts + (1 - self.momentum) * estimates
        estimates.copy_(torch.where(occurs, moved, estimates))
        self.num_updates += occurs.any()

    def forward(self, pairs: PairPredictions) -> Tensor:
        # Not renormalised: that would change the order between pairs, and so every recall.
        return pairs.probabilities / (self.label_frequencies + _EPSILON)
