"""Steadies values that are measured anew in every frame of a video, such as a pair's scores.

A running mean would not do. The best relations of a scene often score within a hundredth of each
other, so a mean still wavers enough to swap them, and takes long to forget a score that has really
changed. Here a value is held for as long as the latest measurements scatter around it. Once they
all lie on one side of it, their mean takes its place. So jitter seldom changes it, and a value that
has crossed a threshold for good, however slowly, shows so within the frames that are remembered.
"""

from collections import deque
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sgg_d2.errors import InputError
from sgg_d2.utils import checks

SMOOTHING = 8
# A frame this far back is forgotten. It is also the default step through a video file, whose graphs
# thus have the scores of single images.
MEMORY_FRAMES = 30


def checked_smoothing(smoothing: Any) -> int:
    """Returns over how many frames to smooth. Both 0 and 1 mean the present frame alone."""
    count = checks.as_integer(smoothing, "smoothing, a number of frames,", minimum=0)
    if count > MEMORY_FRAMES:
        raise InputError(f"smoothing can span at most {MEMORY_FRAMES} frames, not {count}")
    return max(count, 1)


class SteadyValues:
    """Holds a row of K values steady for each key. A key's first row is shown as it was measured.

    Args:
        length: how many updates are remembered, including the present one.
        together: when one value is let go, all are. Moving boxes then keep their shapes and layout.
        rivals: the columns of which a row's best is chosen, such as predicates. A row is let go
            once no remembered update agrees on which that is, however widely its values scatter.
    """

    def __init__(self, length: int, together: bool = False, rivals: slice | None = None) -> None:
        self._together, self._rivals = together, rivals
        self._keys: list[Any] = []
        self._shown = np.empty((0, 0))
        # For each update its frame, the rows of its keys among `_keys`, and their values.
        self._updates: deque[tuple[int, np.ndarray, np.ndarray]] = deque(maxlen=length)

    def update(self, keys: Sequence[Hashable], values: Tensor, frame: int) -> Tensor:
        """Takes the (N, K) values of N distinct keys in one frame, and returns those to show."""
        while self._updates and frame - self._updates[0][0] >= MEMORY_FRAMES:
            self._updates.popleft()
        if not self._updates:
            self._keys = []
        row_of = {key: row for row, key in enumerate(self._keys)}
        rows = np.array([row_of.setdefault(key, len(row_of)) for key in keys], dtype=np.int64)
        measured = values.numpy()
        self._updates.append((frame, rows, measured))

        shown, low, high = np.full((3, len(row_of), measured.shape[1]), np.nan, measured.dtype)
        total, counts = np.zeros_like(shown), np.zeros(len(row_of), measured.dtype)
        for _, at, past in self._updates:
            low[at], high[at] = np.fmin(low[at], past), np.fmax(high[at], past)
            total[at] += past
            counts[at] += 1
        if self._keys:
            shown[: len(self._keys)] = self._shown
        is_left = ((shown < low) | (shown > high))[rows]
        if self._rivals:
            is_left |= self._is_outvoted(shown)[rows, None]
        is_replaced = np.isnan(shown[rows]) | (is_left.any() if self._together else is_left)
        means = (total[rows] / counts[rows, None]).clip(low[rows], high[rows])  # Despite rounding.
        shown[rows] = np.where(is_replaced, means, shown[rows])

        steady = torch.from_numpy(shown[rows])
        self._keep(list(row_of), shown, is_kept=counts > 0)
        return steady

    def remembered(self) -> tuple[list[Any], Tensor]:
        """Returns the M keys of all remembered updates, oldest first, and their (M, K) values."""
        return self._keys, torch.from_numpy(self._shown)

    def _is_outvoted(self, shown: np.ndarray) -> np.ndarray:
        """Returns (M,) whether a row's best rival was the best in none of the updates."""
        best, is_outvoted = shown[:, self._rivals].argmax(axis=1), np.ones(len(shown), bool)
        for _, rows, past in self._updates:
            is_outvoted[rows] &= past[:, self._rivals].argmax(axis=1) != best[rows]
        return is_outvoted

    def _keep(self, keys: list[Any], shown: np.ndarray, is_kept: np.ndarray) -> None:
        self._keys, self._shown = list(compress(keys, is_kept)), shown[is_kept]
        moved = is_kept.cumsum() - 1
        for _, rows, _ in self._updates:
            rows[:] = moved[rows]
