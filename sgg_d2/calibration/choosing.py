"""Chooses a scoring and a strength from validation recalls, without chasing their noise."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from sgg_d2.evaluation.bootstrap import standard_error

# Recall changes slowly with strength, so what is gone a tenth or two away was luck.
_SMOOTHING = 0.12


@dataclass(frozen=True)
class Candidate:
    """A method at its best strength.

    Attributes:
        figure: the objective there, as measured.
        smoothed: its mean with the neighbouring strengths.
        margin: the standard error of the difference between that and the best candidate's.
    """

    method: str
    strength: float
    figure: float
    smoothed: float
    margin: float


@dataclass(frozen=True)
class Choice:
    objective: str
    num_images: int
    chosen: Candidate
    candidates: Sequence[Candidate]

    def __str__(self) -> str:
        rows = [list(vars(candidate).values()) for candidate in self.candidates]
        headers = ["scoring", "strength", self.objective, "smoothed", "error of gap to best"]
        return (
            f"{tabulate(rows, headers, floatfmt='.1f')}\n"
            f"On {self.num_images} validation images, auto is {self.chosen.method} "
            f"at strength {self.chosen.strength:g}."
        )


def choose(
    curves: Mapping[str, np.ndarray], strengths: Sequence[float], plain: Collection[str]
) -> tuple[Candidate, list[Candidate]]:
    """The choice and all candidates.

    The best smoothed figure wins, unless no correction at all, or else a `plain` method, comes
    within one standard error of it.

    Args:
        curves: for each method, (S, 1 + B) the objective at each strength, on the data as it is
            and on B resamples that all methods share. The first strength is 0.
        plain: the methods that estimate nothing from the model's output.
    """
    offsets = np.subtract.outer(strengths, strengths) / _SMOOTHING
    kernel = np.exp(-np.square(offsets) / 2)
    kernel /= kernel.sum(axis=1, keepdims=True)

    biased = next(iter(curves.values()))[0]
    peaks = {"biased": (0.0, biased[0], biased)}
    for method, curve in curves.items():
        smoothed = kernel @ curve
        row = 1 + int(smoothed[1:, 0].argmax())
        peaks[method] = strengths[row], curve[row, 0], smoothed[row]
    best = max((smoothed for _, _, smoothed in peaks.values()), key=lambda smoothed: smoothed[0])
    candidates = [
        Candidate(method, strength, float(figure), float(own[0]), float(standard_error(best - own)))
        for method, (strength, figure, own) in peaks.items()
    ]
    close = (
        each
        for each in candidates
        if each.method in ("biased", *plain) and best[0] - each.smoothed <= each.margin
    )
    return next(close, max(candidates, key=lambda each: each.smoothed)), candidates
