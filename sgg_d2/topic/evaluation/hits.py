"""From a sequence of hits and misses to one figure between 0 and 1, or NaN if nothing is sought."""

import math

import numpy as np

_STEPS = 100


def average_precision(hits: np.ndarray, num_truths: int) -> float:
    """The mean, over recalls 0, 0.01, ..., 0.99, of the best precision at or beyond that recall."""
    if not num_truths:
        return math.nan
    ranks = np.flatnonzero(hits) + 1  # Precision peaks only at hits.
    precisions = np.arange(1, len(ranks) + 1) / ranks
    best_from = np.append(np.maximum.accumulate(precisions[::-1])[::-1], 0)
    hits_needed = -(-np.arange(_STEPS) * num_truths // _STEPS)
    return float(best_from[np.clip(hits_needed - 1, 0, len(ranks))].mean())


def plain_recall(hits: np.ndarray) -> float:
    """`hits` has a flag for each annotated item."""
    return float(np.mean(hits)) if len(hits) else math.nan


def reference_recall(hits: np.ndarray) -> float:
    """What Wang et al. (2021) report as recall: about its square, and dependent on the order."""
    return average_precision(hits, len(hits))
