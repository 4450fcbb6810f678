"""Measures precision and recall at every threshold on the score, and fits a threshold."""

from array import array
from typing import NamedTuple

import numpy as np

from sgg_d2.evaluation.causes import FOUND, RANK, Verdicts

MAX_THRESHOLDS = 100_000


class OperatingPoint(NamedTuple):
    """What is left of the images' first K relations if those below a score are dropped.

    Attributes:
        min_score: the threshold, or None if nothing is dropped.
        precision: the percentage of those left that are right, pooled over all images.
        recall: their R@K.
        predicted: how many are left.
        right: how many of them equal an annotated relation.
    """

    min_score: float | None
    precision: float
    recall: float
    predicted: int
    right: int


class ThresholdCurve:
    """Accumulates an `OperatingPoint` for each threshold.

    The thresholds are the scores themselves. So that memory stays flat, they are taken from only
    the first `max_thresholds` relations or so. The counts at each are exact all the same.

    Args:
        cutoff: K.
        max_thresholds: about how many thresholds to keep.
    """

    def __init__(self, cutoff: int, max_thresholds: int = MAX_THRESHOLDS) -> None:
        self._cutoff, self._max_thresholds = cutoff, max_thresholds
        self._num_scored = 0
        self._waiting = array("d")  # Rows of a score and the three things that it adds to `_sums`.
        self._thresholds = np.empty(0)
        # Predicted, right and recall, from each threshold up to the next.
        self._sums = np.empty((0, 3))

    def add(self, verdicts: Verdicts) -> None:
        """Adds the first K relations of one image, which must have scores."""
        assert verdicts.scores is not None
        scores = verdicts.scores[: self._cutoff]
        recalls = np.zeros(len(scores))
        for cause, row, _ in verdicts.outcomes:
            if cause in (FOUND, RANK) and row is not None and row < self._cutoff:
                recalls[row] += 1 / len(verdicts.outcomes)
        columns = scores, np.ones(len(scores)), verdicts.is_right[: self._cutoff], recalls
        self._waiting.frombytes(np.column_stack(columns).tobytes())
        self._num_scored += bool(verdicts.outcomes)
        if len(self._waiting) >= 4 * self._max_thresholds:
            self._add_waiting_rows()

    def points(self) -> list[OperatingPoint]:
        """Returns the point at each threshold, lowest threshold first."""
        self._add_waiting_rows()
        totals = self._sums[::-1].cumsum(axis=0)[::-1].tolist()
        return [
            OperatingPoint(
                threshold,
                100 * right / predicted,
                100 * recall / self._num_scored,
                int(predicted),
                int(right),
            )
            for threshold, (predicted, right, recall) in zip(
                self._thresholds.tolist(), totals, strict=True
            )
        ]

    def _add_waiting_rows(self) -> None:
        if not self._waiting:
            return
        rows, self._waiting = np.array(self._waiting).reshape(-1, 4), array("d")
        scores = rows[:, 0]
        if len(self._thresholds) == 0:
            self._thresholds = np.unique(scores)
            self._sums = np.zeros((len(self._thresholds), 3))
        if scores.min() < self._thresholds[0]:
            self._thresholds = np.insert(self._thresholds, 0, scores.min())
            self._sums = np.insert(self._sums, 0, 0, axis=0)
        np.add.at(self._sums, np.searchsorted(self._thresholds, scores, "right") - 1, rows[:, 1:])
