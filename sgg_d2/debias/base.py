"""The interface of a scoring."""

from detectron2.config import CfgNode
from torch import Tensor, nn


class Scoring(nn.Module):
    """Turns predicate probabilities into the scores that rank triplets.

    Its state is float32 buffers, so that every checkpoint has it. Background is last throughout.
    """

    @classmethod
    def build(cls, cfg: CfgNode) -> "Scoring":
        return cls()

    @property
    def is_ready(self) -> bool:
        """False until it has seen the data that it needs."""
        return True

    def observe(self, logits: Tensor, labels: Tensor) -> None:
        """Sees the (P, K + 1) logits and (P,) labels of each training batch."""

    def forward(self, probabilities: Tensor) -> Tensor:
        """(P, K + 1) probabilities to (P, K + 1) scores."""
        raise NotImplementedError


class Biased(Scoring):
    """The probabilities as trained: those of a pair being *labelled* with each predicate."""

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities
