"""Scores any pairs of one image, in chunks, so that memory does not grow with their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from sgg_d2.debias import PairPredictions
from sgg_d2.modeling.features.union import distinct_enclosures
from sgg_d2.modeling.predictors import Context, PairBatch, RelationPredictor
from sgg_d2.structures.detections import Detections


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
