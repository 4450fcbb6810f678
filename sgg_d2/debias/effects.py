"""Causal effects (Tang et al., 2020): the logits, less what they would be for average objects."""

from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring
from sgg_d2.registry import DEBIASING_REGISTRY


class _Effect(Scoring):
    """The logits are a sum of branches, so those that see no change cancel and are not computed."""

    needs_branches = True
    is_normalized = True
    changed_branches: tuple[str, ...]

    def forward(self, pairs: PairPredictions) -> Tensor:
        assert pairs.branch_logits is not None
        first, *others = (
            pairs.branch_logits(branch, False).float() - pairs.branch_logits(branch, True).float()
            for branch in self.changed_branches
        )
        return sum(others, first).softmax(dim=1)


@DEBIASING_REGISTRY.register()
class TDE(_Effect):
    """The total direct effect: what the objects' appearance adds, with their labels held fixed."""

    name = "tde"
    changed_branches = ("context",)


@DEBIASING_REGISTRY.register()
class NIE(_Effect):
    """The natural indirect effect: what appearance adds by way of the labels."""

    name = "nie"
    changed_branches = ("frequency",)


@DEBIASING_REGISTRY.register()
class TE(_Effect):
    """The total effect, which is both."""

    name = "te"
    changed_branches = ("context", "frequency")
