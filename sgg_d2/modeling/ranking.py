"""From predicate scores to triplets, best first. Background is last and never predicted."""

import torch
from torch import Tensor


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
