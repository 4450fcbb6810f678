"""The interface of a scoring."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from detectron2.config import CfgNode
from torch import Tensor, nn


@dataclass(eq=False)
class PairPredictions:
    """What a model can say about P pairs. Nothing is computed until a scoring asks for it.

    Attributes:
        logits: computes (P, K + 1).
        branch_logits: computes one (P, K + 1) summand of the logits, "context" or "frequency",
            from the objects as they are or, if its second argument is True, from average ones.
    """

    logits: Callable[[], Tensor]
    branch_logits: Callable[[str, bool], Tensor]

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits().float().softmax(dim=1)


class Scoring(nn.Module):
    """Turns what a model says about pairs into the scores that rank triplets.

    Its state is float32 buffers, so that every checkpoint has it. Background is last throughout.
    """

    needs_branches = False

    @classmethod
    def build(cls, cfg: CfgNode) -> "Scoring":
        return cls()

    @property
    def is_ready(self) -> bool:
        """False until it has seen the data that it needs."""
        return True

    def observe(self, logits: Tensor, labels: Tensor) -> None:
        """Sees the (P, K + 1) logits and (P,) labels of each training batch."""

    def forward(self, pairs: PairPredictions) -> Tensor:
        """(P, K + 1) scores."""
        raise NotImplementedError


class Biased(Scoring):
    """The probabilities as trained: those of a pair being *labelled* with each predicate."""

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities
