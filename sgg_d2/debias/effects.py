"""The causal effects of Tang et al. (2020), as scorings for the `Causal` predictor.

An effect is the factual logits minus the counterfactual ones, for objects of average appearance.
"""

from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring
from sgg_d2.registry import DEBIASING_REGISTRY


class _Effect(Scoring):
    """Takes the softmax of the factual minus the counterfactual logits of `changed_branches`.

    The logits are a sum of branches, so the others cancel and are not computed.
    """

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
    """Ranks by the total direct effect: what appearance adds, with the labels held fixed."""

    name = "tde"
    changed_branches = ("context",)


@DEBIASING_REGISTRY.register()
class NIE(_Effect):
    """Ranks by the natural indirect effect: what appearance adds by way of the labels."""

    name = "nie"
    changed_branches = ("frequency",)


@DEBIASING_REGISTRY.register()
class TE(_Effect):
    """Ranks by the total effect, which is the sum of the direct and the indirect one."""

    name = "te"
    changed_branches = ("context", "frequency")
