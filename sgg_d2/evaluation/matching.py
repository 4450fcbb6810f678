"""Ranks one image's predicted relations and finds the annotated ones among them.

A relation, predicted or annotated, is a row of subject index, object index and predicate.
Boxes and scores are float32 and the order of operations is deliberate: published figures were
computed this way, and other rounding decides borderline cases differently. The arrays are small, so
the number of calls decides the time, and `take` is used as it costs a fraction of indexing.
"""

from collections.abc import Sequence

import numpy as np

from sgg_d2.structures.relation_nms import Rivalry

IOU_THRESHOLD = 0.5
MAX_RANK = 100  # The length of a ranking, unless `max_rank` says otherwise.
_MANY_PAIRS = 400  # Among fewer, narrowing the field first takes longer than it saves.


def inclusive_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the (N, G) IoU of (N, 4) and (G, 4) boxes whose far corner is part of the box."""
    # With the coordinates first, each operation runs along whole rows.
    first, second = boxes.T.copy()[:, :, None], others.T.copy()[:, None]
    sides = np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]) + 1, 0)
    intersection = sides[0] * sides[1]
    union = (_area(first) + _area(second)) - intersection
    return np.divide(intersection, union, out=np.zeros(union.shape, union.dtype), where=union > 0)


def match_objects(
    boxes: np.ndarray, labels: np.ndarray, gt_boxes: np.ndarray, gt_labels: np.ndarray
) -> np.ndarray:
    """Returns (N, G) whether a predicted and an annotated object have one label and IoU >= 0.5.

    Args:
        boxes, labels: (N, 4) and (N,), predicted.
        gt_boxes, gt_labels: (G, 4) and (G,), annotated.
    """
    return (labels[:, None] == gt_labels) & (inclusive_iou(boxes, gt_boxes) >= IOU_THRESHOLD)


def rank_constrained(
    pairs: np.ndarray,
    predicate_scores: np.ndarray,
    object_scores: np.ndarray,
    rivalry: Rivalry | None = None,
    max_rank: int = MAX_RANK,
) -> np.ndarray:
    """Ranks relations under the graph constraint: each pair offers only its best predicate.

    A relation's score is the product of those of its predicate, subject and object.

    Args:
        pairs: (Q, 2) subject and object indices.
        predicate_scores: (Q, P).
        object_scores: (N,).
        rivalry: lets relation NMS choose each pair's predicate instead.
        max_rank: how many relations to keep.

    Returns:
        (at most max_rank, 3) relations, best first.
    """
    return best_first(pairs, *offers(pairs, predicate_scores, object_scores, rivalry), max_rank)


def offers(
    pairs: np.ndarray,
    predicate_scores: np.ndarray,
    object_scores: np.ndarray,
    rivalry: Rivalry | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the (Q,) predicates and (Q,) relation scores that `rank_constrained` sorts."""
    if rivalry:
        return rivalry.triplets(pairs, predicate_scores, object_scores)
    predicates = predicate_scores.argmax(axis=1)
    best = predicate_scores[np.arange(len(pairs)), predicates]
    ends = object_scores.take(pairs)
    return predicates, (best * ends[:, 0]) * ends[:, 1]


def rank_unconstrained(
    pairs: np.ndarray,
    predicate_scores: np.ndarray,
    object_scores: np.ndarray,
    max_rank: int = MAX_RANK,
) -> np.ndarray:
    """Ranks relations as `rank_constrained` does, but every predicate of every pair competes."""
    ends = object_scores.take(pairs)
    scores = (ends[:, 0] * ends[:, 1])[:, None] * predicate_scores
    if len(pairs) > _MANY_PAIRS:
        # A pair whose best predicate is not among the top scores has no other among them.
        kept = _top_positions(scores.max(axis=1), max_rank)
        pairs, scores = pairs[kept], scores[kept]
    cells = _top_positions(scores.ravel(), max_rank)
    rows, predicates = np.divmod(cells, scores.shape[1])
    return best_first(pairs.take(rows, 0), predicates, scores.take(cells), max_rank)


def first_hit_ranks(
    rankings: Sequence[np.ndarray],
    gt_relations: np.ndarray,
    object_matches: np.ndarray,
    max_rank: int = MAX_RANK,
) -> np.ndarray:
    """Finds where each annotated relation first appears in each of K rankings.

    Args:
        rankings: each (R, 3) predicted relations, best first.
        gt_relations: (M, 3).
        object_matches: (N, G), from `match_objects`.
        max_rank: how far down each ranking is searched.

    Returns:
        (K, M) ranks counted from 1. A relation that is missed has the rank max_rank + 1.
    """
    depth = min(max_rank, max([MAX_RANK, *map(len, rankings)]))  # A huge K takes no memory.
    # What is left of a row finds nothing, since no predicate is negative.
    columns = np.full((3, len(rankings), depth + 1), -1)
    for number, ranked in enumerate(rankings):
        columns[:, number, : min(len(ranked), depth)] = ranked[:depth].T
    hits = gt_relations[:, 2, None, None] == columns[2]
    if object_matches.size:
        for end in (0, 1):
            hits &= object_matches.T.take(gt_relations[:, end], 0).take(columns[end], 1)
    hits[..., depth] = True
    ranks = hits.argmax(axis=2).T + 1
    return ranks if depth == max_rank else np.where(ranks > depth, max_rank + 1, ranks)


def is_annotated(pairs: np.ndarray, gt_relations: np.ndarray) -> np.ndarray:
    """Returns (Q,) whether each of (Q, 2) pairs has the indices of one of (M, 3) relations."""
    return (_pair_keys(gt_relations)[:, None] == _pair_keys(pairs)).any(axis=0)


def has_repeats(pairs: np.ndarray) -> bool:
    """Returns whether any of the (Q, 2) directed pairs is listed more than once."""
    keys = np.sort(_pair_keys(pairs))
    return bool((keys[1:] == keys[:-1]).any())


def places_within_pairs(ranked: np.ndarray) -> np.ndarray:
    """Returns (R,) for each of (R, 3) relations how many before it have the same pair."""
    return places_among_equals(_pair_keys(ranked))


def places_of_predicates(ranked: np.ndarray) -> np.ndarray:
    """Does as `places_within_pairs`, but gives the copies of a relation the place of the first."""
    firsts, copy_of = _copies(ranked)
    places = np.zeros(len(ranked), np.int64)
    in_order = np.sort(firsts)
    places[in_order] = places_within_pairs(ranked[in_order])
    return places[firsts[copy_of]]


def are_first_copies(ranked: np.ndarray) -> np.ndarray:
    """Returns (R,) which of (R, 3) relations do not repeat an earlier one."""
    firsts, copy_of = _copies(ranked)
    return firsts[copy_of] == np.arange(len(ranked))


def count_annotations(pairs: np.ndarray, gt_relations: np.ndarray) -> np.ndarray:
    """Returns (Q,) how many of (M, 3) relations have the indices of each of (Q, 2) pairs."""
    annotated, keys = np.sort(_pair_keys(gt_relations)), _pair_keys(pairs)
    return np.searchsorted(annotated, keys, "right") - np.searchsorted(annotated, keys)


def places_among_equals(keys: np.ndarray) -> np.ndarray:
    """Returns (R,) for each of (R,) keys how many before it are equal to it."""
    order = np.argsort(keys, kind="stable")
    places = np.empty(len(keys), np.int64)
    places[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return places


def _copies(ranked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns (U,) where each distinct relation first stands, and (R,) which of them each is."""
    keys = np.ravel_multi_index(tuple(ranked.T), tuple(ranked.max(axis=0, initial=0) + 1))
    _, firsts, copy_of = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, copy_of


def _area(corners: np.ndarray) -> np.ndarray:
    sides = corners[2:] - corners[:2] + 1
    return sides[0] * sides[1]


def _pair_keys(rows: np.ndarray) -> np.ndarray:
    """Packs the subject and object index of each row into one integer."""
    return rows[:, 0].astype(np.int64, copy=False) << 32 | rows[:, 1]


def _top_positions(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the positions of the `count` highest scores and of ties with them, unsorted."""
    if len(scores) <= count:
        return np.arange(len(scores))
    return (scores >= np.partition(scores, -count)[-count]).nonzero()[0]


def best_first(
    pairs: np.ndarray, predicates: np.ndarray, scores: np.ndarray, max_rank: int = MAX_RANK
) -> np.ndarray:
    """Sorts relations by score, and returns the best as (at most max_rank, 3)."""
    if len(scores) > _MANY_PAIRS:
        rows = _top_positions(scores, max_rank)
        pairs, predicates, scores = pairs[rows], predicates[rows], scores[rows]
    # Ties go to the lower indices, so that the order of the input rows never matters.
    order = np.lexsort((predicates, _pair_keys(pairs), -scores))[:max_rank]
    return np.concatenate((pairs, predicates[:, None]), axis=1).take(order, 0)
