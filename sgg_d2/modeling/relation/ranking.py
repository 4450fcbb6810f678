"""Scores the pairs of one image in chunks, and ranks their triplets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from sgg_d2.debias import PairPredictions
from sgg_d2.modeling.features.visual import distinct_enclosures
from sgg_d2.modeling.predictors import Context, PairBatch, RelationPredictor
from sgg_d2.structures.instances import Detections


@dataclass(eq=False)
class ImagePairs:
    """
    Attributes:
        context: of a batch, in which the image's objects start at `first_row`.
        union_features: (P, 2) pairs to (P, D).
        prior_logits: (P, 2) pairs to the (P, K + 1) logits that the predictor adds to, if any.
    """

    image: Detections
    predictor: RelationPredictor
    context: Context
    first_row: int
    union_features: Callable[[Tensor], Tensor]
    prior_logits: Callable[[Tensor], Tensor] | None
    chunk_size: int

    def in_sharing_order(self, pairs: Tensor) -> Tensor:
        """Pairs with one enclosing box share work, if they are in the same chunk."""
        return pairs[distinct_enclosures(self.image.boxes, pairs)[1].argsort(stable=True)]

    def unions_of(self, pairs: Tensor) -> Tensor:
        """(P, D)."""
        return torch.cat([self.union_features(chunk) for chunk in pairs.split(self.chunk_size)])

    def predictions(self, pairs: Tensor) -> PairPredictions:
        chunks = pairs.split(self.chunk_size)
        return self._predictions(chunks, [partial(self.union_features, x) for x in chunks])

    def predictions_from(self, pairs: Tensor, unions: Tensor, rows: Tensor) -> PairPredictions:
        """As if the pairs had these (P,) rows of (U, D) union features."""
        look_ups = [partial(unions.index_select, 0, x) for x in rows.split(self.chunk_size)]
        return self._predictions(pairs.split(self.chunk_size), look_ups)

    def _predictions(
        self, chunks: Sequence[Tensor], unions: Sequence[Callable[[], Tensor]]
    ) -> PairPredictions:
        batches = [
            PairBatch.from_rows(chunk + self.first_row, own)
            for chunk, own in zip(chunks, unions, strict=True)
        ]

        def logits() -> Tensor:
            own = torch.cat([self.predictor.score(self.context, x).logits.float() for x in batches])
            if self.prior_logits is None:
                return own
            return own + torch.cat([self.prior_logits(chunk) for chunk in chunks])

        def branch_logits(branch: str, averaged: bool) -> Tensor:
            score = partial(self.predictor.score_branch, self.context)
            return torch.cat([score(batch, branch, averaged) for batch in batches])

        return PairPredictions(logits, cache(branch_logits))


def rank_with_graph_constraint(
    pairs: Tensor, predicate_scores: Tensor, object_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair offers its best predicate.

    Args:
        pairs: (P, 2).
        predicate_scores: (P, K + 1).
        object_scores: (N,).

    Returns:
        For each of the P triplets its row in `pairs`, its predicate and its score.
    """
    best, predicates = predicate_scores[:, :-1].max(dim=1)
    scores = best * object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]]
    scores, rows = scores.sort(descending=True, stable=True)
    return rows, predicates[rows], scores


def rank_without_graph_constraint(
    pairs: Tensor, predicate_scores: Tensor, object_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """As `rank_with_graph_constraint`, but each pair offers all K predicates."""
    candidates = object_scores[pairs].prod(dim=1, keepdim=True) * predicate_scores[:, :-1]
    scores, order = candidates.flatten().sort(descending=True, stable=True)
    num_predicates = candidates.shape[1]
    return torch.div(order, num_predicates, rounding_mode="floor"), order % num_predicates, scores
