"""Steadies values that are measured anew in every frame of a video, such as a pair's scores."""

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.utils import checks

SMOOTHING = 0.8
# A frame this far back counts for nothing. It is also the default step through a video file, whose
# graphs are thus as independent as those of photographs.
MEMORY_FRAMES = 30
# A key that is not measured is kept until this many frames after it last was.
_MOST_FRAMES_UNMEASURED = 5
# A row is shown anew once its mean has moved by this share of its size.
_TOLERANCE = 0.15


def checked_smoothing(smoothing: Any) -> float:
    """Returns the weight that the past keeps in each frame, which must be from 0 to below 1."""
    weight = checks.as_number(smoothing, "smoothing")
    if not 0 <= weight < 1:
        raise InputError(f"smoothing must be at least 0 and less than 1, not {smoothing}")
    return weight


class SteadyValues:
    """Keeps a running mean of a row of values for each key, and shows it with hysteresis.

    A mean still wavers a little, which is enough to swap two relations with close scores. So the
    row that is shown stays as it is until the mean has clearly left it. A key's first row is shown
    exactly as it was measured.

    Args:
        smoothing: a measurement's weight in the mean is multiplied by this with every frame.
    """

    def __init__(self, smoothing: float) -> None:
        self._smoothing = smoothing
        self._keys: list[Any] = []
        self._means = self._shown = torch.empty(0)  # (M, K), for M keys.
        self._weights = torch.empty(0)  # (M,) the sum of those of each mean's measurements.
        self._frames = torch.empty(0, dtype=torch.int64)  # (M,) the last with a measurement.

    def update(
        self, keys: Sequence[Hashable], values: Tensor, frame: int, sizes: Tensor | None = None
    ) -> Tensor:
        """Takes the (N, K) values of N distinct keys in one frame, and returns those to show.

        Args:
            sizes: (N,) what a row's drift is measured against. The default is its largest mean.
        """
        self._keep(frame - self._frames < MEMORY_FRAMES)
        rows = self._rows_of(keys, values)
        elapsed = (frame - self._frames[rows]).clamp(min=1)
        weights = self._weights[rows] * self._smoothing**elapsed + 1
        means = values + (self._means[rows] - values) * (1 - 1 / weights[:, None])

        drift = (means - self._shown[rows]).abs().amax(dim=1)
        sizes = means.abs().amax(dim=1) if sizes is None else sizes
        is_held = (weights > 1) & (drift < _TOLERANCE * sizes)
        shown = torch.where(is_held[:, None], self._shown[rows], means)

        self._means[rows], self._shown[rows] = means, shown
        self._weights[rows], self._frames[rows] = weights, frame
        self._keep(frame - self._frames <= _MOST_FRAMES_UNMEASURED)
        return shown

    def remembered(self) -> tuple[list[Any], Tensor]:
        """Returns the M keys that were measured lately, oldest first, and their (M, K) values."""
        return self._keys, self._shown

    def _rows_of(self, keys: Sequence[Hashable], values: Tensor) -> Tensor:
        """Returns the row of each key. New keys get rows like those of `values`, without weight."""
        row_of = {key: row for row, key in enumerate(self._keys)}
        rows = [row_of.setdefault(key, len(row_of)) for key in keys]
        added = len(row_of) - len(self._keys)
        self._keys = list(row_of)
        self._weights, self._frames = (F.pad(x, (0, added)) for x in (self._weights, self._frames))
        zeros = values.new_zeros(added, values.shape[1])
        self._means, self._shown = (torch.cat([x, zeros]) for x in (self._means, self._shown))
        return torch.tensor(rows, dtype=torch.int64)

    def _keep(self, is_kept: Tensor) -> None:
        self._keys = list(compress(self._keys, is_kept.tolist()))
        self._means, self._shown = self._means[is_kept], self._shown[is_kept]
        self._weights, self._frames = self._weights[is_kept], self._frames[is_kept]
