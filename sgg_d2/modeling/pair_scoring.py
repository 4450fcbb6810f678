"""Scores any pairs of one image, in chunks, so that memory does not grow with their number."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from sgg_d2.debias import PairPredictions
from sgg_d2.modeling.features.union import distinct_enclosures
from sgg_d2.modeling.predictors import Context, PairBatch, RelationPredictor
from sgg_d2.structures.detections import Detections

UnionOf = Callable[[Tensor], Tensor]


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
    union_features: UnionOf
    prior_logits: Callable[[Tensor], Tensor] | None
    chunk_size: int

    def in_sharing_order(self, pairs: Tensor) -> Tensor:
        """Pairs with one enclosing box share work, if they are in the same chunk."""
        return pairs[distinct_enclosures(self.image.boxes, pairs)[1].argsort(stable=True)]

    def predictions(self, pairs: Tensor) -> PairPredictions:
        return PairPredictions(partial(self.logits, pairs), cache(partial(self._branch, pairs)))

    def logits(self, pairs: Tensor, union_features: UnionOf | None = None) -> Tensor:
        """(P, K + 1) float32, optionally with a stand-in for the union features."""
        batches = self._batches(pairs, union_features or self.union_features)
        logits = torch.cat([self.predictor.score(self.context, x).logits.float() for x in batches])
        if self.prior_logits is None:
            return logits
        return logits + torch.cat(list(map(self.prior_logits, pairs.split(self.chunk_size))))

    def _branch(self, pairs: Tensor, branch: str, averaged: bool) -> Tensor:
        score = partial(self.predictor.score_branch, self.context)
        batches = self._batches(pairs, self.union_features)
        return torch.cat([score(batch, branch, averaged) for batch in batches])

    def _batches(self, pairs: Tensor, union_features: UnionOf) -> list[PairBatch]:
        return [
            PairBatch.from_rows(chunk + self.first_row, partial(union_features, chunk))
            for chunk in pairs.split(self.chunk_size)
        ]
