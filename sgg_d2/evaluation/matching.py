"""Ranks one image's predicted relations and finds the annotated ones among them.

A relation, predicted or annotated, is a row of subject index, object index and predicate.
Boxes and scores are float32 and the order of operations is deliberate: published figures were
computed this way, and other rounding decides borderline cases differently.
"""

import numpy as np

IOU_THRESHOLD = 0.5
MAX_RANK = 100


def inclusive_iou(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The (N, G) overlaps of (N, 4) and (G, 4) boxes whose far corner is part of the box."""
    near = np.maximum(boxes[:, None, :2], others[:, :2])
    far = np.minimum(boxes[:, None, 2:], others[:, 2:])
    intersection = np.maximum(far - near + 1, 0).prod(axis=2)
    union = (_area(boxes)[:, None] + _area(others)) - intersection
    return np.divide(intersection, union, out=np.zeros_like(union), where=union > 0)


def match_objects(
    boxes: np.ndarray, labels: np.ndarray, gt_boxes: np.ndarray, gt_labels: np.ndarray
) -> np.ndarray:
    """(N, G) booleans: which predicted objects can stand for which annotated ones."""
    return (labels[:, None] == gt_labels) & (inclusive_iou(boxes, gt_boxes) >= IOU_THRESHOLD)


def rank_constrained(
    pairs: np.ndarray, predicate_scores: np.ndarray, object_scores: np.ndarray
) -> np.ndarray:
    """The best relations when each pair puts forward only its best predicate.

    Args:
        pairs: (Q, 2) subject and object indices.
        predicate_scores: (Q, P).
        object_scores: (N,).

    Returns:
        (at most MAX_RANK, 3) relations, best first.
    """
    predicates = predicate_scores.argmax(axis=1)
    best = predicate_scores[np.arange(len(pairs)), predicates]
    scores = (best * object_scores[pairs[:, 0]]) * object_scores[pairs[:, 1]]
    rows = _contenders(scores)
    return _best_first(pairs[rows], predicates[rows], scores[rows])


def rank_unconstrained(
    pairs: np.ndarray, predicate_scores: np.ndarray, object_scores: np.ndarray
) -> np.ndarray:
    """As `rank_constrained`, but every predicate of every pair competes."""
    pair_scores = object_scores[pairs[:, 0]] * object_scores[pairs[:, 1]]
    scores = pair_scores[:, None] * predicate_scores
    # A pair whose best predicate is out of the running has no other in it.
    live = _contenders(scores.max(axis=1))
    pairs, scores = pairs[live], scores[live]
    rows, predicates = np.divmod(_contenders(scores.ravel()), scores.shape[1])
    return _best_first(pairs[rows], predicates, scores[rows, predicates])


def first_hit_ranks(
    ranked: np.ndarray, gt_relations: np.ndarray, object_matches: np.ndarray
) -> np.ndarray:
    """Where each annotated relation first appears in a ranking.

    Args:
        ranked: (R, 3) predicted relations, best first.
        gt_relations: (M, 3).
        object_matches: (N, G), from `match_objects`.

    Returns:
        (M,) ranks counted from 1, and infinity for the relations that were missed.
    """
    hits = (
        (ranked[:, 2, None] == gt_relations[:, 2])
        & object_matches[ranked[:, 0, None], gt_relations[:, 0]]
        & object_matches[ranked[:, 1, None], gt_relations[:, 1]]
    )
    ranks = np.arange(1, len(ranked) + 1)[:, None]
    return np.where(hits, ranks, np.inf).min(axis=0, initial=np.inf)


def is_annotated(pairs: np.ndarray, gt_relations: np.ndarray) -> np.ndarray:
    """(Q,) booleans: which of the (Q, 2) pairs have the indices of one of (M, 3) relations."""
    return (_pair_keys(pairs)[:, None] == _pair_keys(gt_relations)).any(axis=1)


def has_repeats(pairs: np.ndarray) -> bool:
    """Whether any of the (Q, 2) directed pairs is listed more than once."""
    keys = np.sort(_pair_keys(pairs))
    return bool((keys[1:] == keys[:-1]).any())


def places_within_pairs(ranked: np.ndarray) -> np.ndarray:
    """(R,) for each of (R, 3) relations, how many before it have the same pair."""
    keys = _pair_keys(ranked)
    order = np.argsort(keys, kind="stable")
    places = np.empty(len(ranked), np.int64)
    places[order] = np.arange(len(ranked)) - np.searchsorted(keys[order], keys[order])
    return places


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2] + 1).prod(axis=1)


def _pair_keys(rows: np.ndarray) -> np.ndarray:
    return rows[:, 0].astype(np.int64) << 32 | rows[:, 1]


def _contenders(scores: np.ndarray) -> np.ndarray:
    """Positions of the MAX_RANK highest scores and of any that tie with them, unsorted."""
    if len(scores) <= MAX_RANK:
        return np.arange(len(scores))
    return np.flatnonzero(scores >= np.partition(scores, -MAX_RANK)[-MAX_RANK])


def _best_first(pairs: np.ndarray, predicates: np.ndarray, scores: np.ndarray) -> np.ndarray:
    # Ties go to the lower indices, so that the order of the input rows never matters.
    order = np.lexsort((predicates, pairs[:, 1], pairs[:, 0], -scores))[:MAX_RANK]
    return np.column_stack((pairs[order], predicates[order]))
