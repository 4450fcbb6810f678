"""Lists the pairs of one image, scores them in chunks, and ranks their triplets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor

from sgg_d2.debias import PairPredictions
from sgg_d2.modeling.features.visual import distinct_enclosures
from sgg_d2.modeling.predictors import Context, PairBatch, PairScores, RelationPredictor
from sgg_d2.structures.instances import Detections


def all_pairs(num_objects: int, device: torch.device) -> Tensor:
    """Lists the (N(N - 1), 2) ordered pairs of N distinct objects."""
    return (~torch.eye(num_objects, dtype=torch.bool, device=device)).nonzero()


def in_sharing_order(boxes: Tensor, pairs: Tensor) -> Tensor:
    """Sorts (P, 2) pairs of (N, 4) boxes so that those with one enclosing box are neighbours.

    Such pairs share the visual part of their union feature if they are in the same chunk.
    """
    return pairs[distinct_enclosures(boxes, pairs)[1].argsort(stable=True)]


@dataclass(eq=False)
class ImagePairs:
    """Scores any pairs of one image, at most `chunk_size` at a time so that memory is bounded.

    Its methods take pairs as (P, 2) indices of subject and object within the image.

    Attributes:
        context: the `predictor`'s encoding of a batch, in which `image` starts at `first_row`.
        union_features: computes (P, D) for any pairs.
        prior_logits: computes the (P, K + 1) logits that the predictor's are added to, if any.
        positions: (N, N) `PairBatch.positions` of every pair, if the predictor passes messages.
    """

    image: Detections
    predictor: RelationPredictor
    context: Context
    first_row: int
    union_features: Callable[[Tensor], Tensor]
    prior_logits: Callable[[Tensor], Tensor] | None
    chunk_size: int
    positions: Tensor | None = None

    def in_sharing_order(self, pairs: Tensor) -> Tensor:
        """Sorts pairs so that those which can share work fall into the same chunk."""
        return in_sharing_order(self.image.boxes, pairs)

    def unions_of(self, pairs: Tensor) -> Tensor:
        """Computes the (P, D) union features."""
        return torch.cat([self.union_features(chunk) for chunk in pairs.split(self.chunk_size)])

    def predictions(self, pairs: Tensor) -> PairPredictions:
        """Returns what the model says of the pairs, which is computed when a scoring asks."""
        chunks = pairs.split(self.chunk_size)
        return self._predictions(chunks, [partial(self.union_features, x) for x in chunks])

    def predictions_from(self, pairs: Tensor, unions: Tensor, rows: Tensor) -> PairPredictions:
        """Does as `predictions`, with these (P,) `rows` of (U, D) ready-made union features."""
        look_ups = [partial(unions.index_select, 0, x) for x in rows.split(self.chunk_size)]
        return self._predictions(pairs.split(self.chunk_size), look_ups)

    def _predictions(
        self, chunks: Sequence[Tensor], unions: Sequence[Callable[[], Tensor]]
    ) -> PairPredictions:
        batches = list(map(self._batch, chunks, unions))

        @cache
        def scored() -> list[PairScores]:
            # The features are wide, and only training reads them.
            parts = (self.predictor.score(self.context, batch) for batch in batches)
            return [PairScores(x.logits, x.logits[:, :0], {}, x.visual_logits) for x in parts]

        def logits() -> Tensor:
            joined = torch.cat([part.logits.float() for part in scored()])
            if self.prior_logits is None:
                return joined
            return joined + torch.cat([self.prior_logits(chunk) for chunk in chunks])

        def branch_logits(branch: str, averaged: bool) -> Tensor:
            score = partial(self.predictor.score_branch, self.context)
            return torch.cat([score(batch, branch, averaged) for batch in batches])

        def fuse(context: Tensor, frequency: Tensor) -> Tensor:
            visual = torch.cat([x.visual_logits for x in scored() if x.visual_logits is not None])
            return self.predictor.fuse_branches(visual, context, frequency)

        is_sum = self.predictor.sums_branches
        return PairPredictions(logits, cache(branch_logits), None if is_sum else fuse)

    def _batch(self, pairs: Tensor, unions: Callable[[], Tensor]) -> PairBatch:
        positions = None if self.positions is None else self.positions[pairs.unbind(dim=1)]
        return PairBatch.from_rows(pairs + self.first_row, unions, positions)


def rank_with_graph_constraint(
    pairs: Tensor, predicate_scores: Tensor, object_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Ranks one triplet for each pair, with its best predicate.

    A triplet's score is the product of its predicate's and its two objects'.

    Args:
        pairs: (P, 2) subject and object.
        predicate_scores: (P, K + 1), with background last.
        object_scores: (N,).

    Returns:
        For the P triplets, best first, the (P,) rows in `pairs`, predicates and scores.
    """
    best, predicates = predicate_scores[:, :-1].max(dim=1)
    scores = best * object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]]
    scores, rows = scores.sort(descending=True, stable=True)
    return rows, predicates[rows], scores


def rank_without_graph_constraint(
    pairs: Tensor, predicate_scores: Tensor, object_scores: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Ranks all P * K triplets. Arguments and results are as in `rank_with_graph_constraint`."""
    candidates = object_scores[pairs].prod(dim=1, keepdim=True) * predicate_scores[:, :-1]
    scores, order = candidates.flatten().sort(descending=True, stable=True)
    num_predicates = candidates.shape[1]
    return torch.div(order, num_predicates, rounding_mode="floor"), order % num_predicates, scores
