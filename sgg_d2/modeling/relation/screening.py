"""Finds the few pairs of a crowded image that are worth their union features.

It needs no training. The closest pairs are scored first. Every other pair then borrows the union
feature of the scored pair that is laid out most like it, and with its own labels and context that
gives an estimate. The best estimates are scored exactly, and lend in their turn.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sgg_d2.debias import PairPredictions
from sgg_d2.layers.boxes import ContinuousBoxes, enclosures, encode_layouts
from sgg_d2.modeling.relation.ranking import ImagePairs

_BOXES = ContinuousBoxes()


@dataclass(frozen=True)
class PairScreen:
    """Chooses, in a few rounds, the pairs of an image that `--fast` scores.

    Attributes:
        num_pairs: how many pairs of an image are scored exactly. 0 is all.
        shares: of those, in the first round and in each one after it.
        reserved: the share of a later round that is dealt evenly among the predicates, so that
            the rare ones get candidates however low their estimates are.
    """

    num_pairs: int
    shares: tuple[float, ...] = (0.4, 0.3, 0.3)
    reserved: float = 0.3

    def __call__(
        self,
        scorer: ImagePairs,
        pairs: Tensor,
        object_scores: Tensor,
        score: Callable[[PairPredictions], Tensor],
    ) -> tuple[Tensor, PairPredictions]:
        """Returns the (`num_pairs`, 2) chosen pairs, and what the model says of them.

        Args:
            scorer: scores the pairs of the image.
            pairs: the (P, 2) candidates, of which there are more than `num_pairs`.
            object_scores: (N,).
            score: gives the (P, K + 1) scores of the scoring that is to rank.
        """
        subjects, objects = scorer.image.boxes[pairs].unbind(dim=1)
        layouts = encode_layouts(subjects, objects, _BOXES)
        certainty = object_scores[pairs].prod(dim=1)
        first_size, *sizes = self._round_sizes()
        scored = _first_round(_closeness(subjects, objects) * certainty, first_size)
        unions = scorer.unions_of(pairs[scored])
        for size in sizes:
            # Sorted, since a mask would make the host wait for a GPU to count.
            is_scored = torch.zeros_like(certainty).index_fill_(0, scored, 1)
            left = is_scored.argsort(stable=True)[: len(pairs) - len(scored)]
            lenders = torch.cdist(layouts[left], layouts[scored]).argmin(dim=1)
            estimates = score(scorer.predictions_from(pairs[left], unions, lenders))
            chosen = left[self.best(estimates[:, :-1] * certainty[left, None], size)]
            scored = torch.cat([scored, chosen])
            unions = torch.cat([unions, scorer.unions_of(pairs[chosen])])
        rows = torch.arange(len(scored), device=scored.device)
        return pairs[scored], scorer.predictions_from(pairs[scored], unions, rows)

    def _round_sizes(self) -> list[int]:
        later = [int(share * self.num_pairs) for share in self.shares[1:]]
        return [self.num_pairs - sum(later), *filter(None, later)]

    def best(self, estimates: Tensor, count: int) -> Tensor:
        """Returns the `count` rows of (P, K) estimates to score next."""
        priority = estimates.amax(dim=1)
        quota = int(self.reserved * count / estimates.shape[1])
        priority.index_fill_(0, estimates.topk(quota, dim=0).indices.flatten(), torch.inf)
        return priority.topk(count).indices


def _closeness(subjects: Tensor, objects: Tensor) -> Tensor:
    """Measures as (P,), from 0 to 1, how nearly two boxes together span their enclosure."""
    spanned = _BOXES.sizes(subjects) + _BOXES.sizes(objects)
    spans = spanned / _BOXES.sizes(enclosures(subjects, objects)).clamp(min=1e-6)
    return spans.amin(dim=1) / 2


def _first_round(promise: Tensor, count: int) -> Tensor:
    """Picks the most promising pairs, and an even sample of the rest to lend to distant ones."""
    order = promise.argsort(descending=True, stable=True)
    num_sampled = count // 8
    best, rest = order.tensor_split([count - num_sampled])
    return torch.cat([best, rest[:: max(len(rest) // max(num_sampled, 1), 1)][:num_sampled]])
