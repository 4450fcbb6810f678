"""The causal effects of Tang et al. (2020), as scorings for `Causal` and `VTransE`.

An effect is the factual logits minus the counterfactual ones, for objects of average appearance.
"""

from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring
from sgg_d2.registry import DEBIASING_REGISTRY


class _Effect(Scoring):
    """Takes the softmax of the factual minus the counterfactual logits of `changed_branches`.

    Where the logits are a sum of branches, the others cancel and are not computed.
    """

    needs_branches = True
    is_normalized = True
    changed_branches: tuple[str, ...]

    def forward(self, pairs: PairPredictions) -> Tensor:
        return self.logits(pairs).softmax(dim=1)

    def logits(self, pairs: PairPredictions) -> Tensor:
        """Returns the (P, K + 1) effect, before the softmax."""
        branch, changed = pairs.branch_logits, self.changed_branches
        assert branch is not None
        if pairs.fuse is None:
            first, *others = (branch(x, False).float() - branch(x, True).float() for x in changed)
            return sum(others, first)
        # The context is counterfactual afterwards in every effect, and in NIE also before.
        before = pairs.fuse(branch("context", "context" not in changed), branch("frequency", False))
        after = pairs.fuse(branch("context", True), branch("frequency", "frequency" in changed))
        return before.float() - after.float()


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
