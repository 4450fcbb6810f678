"""Chooses a scoring and a strength from validation recalls, without chasing their noise.

This is how "auto" is chosen. One pass over the validation data tries every scoring at strengths
from 0 to 1.2, for MODEL.DEBIAS.AUTO.OBJECTIVE. Since that data may be small:

- An image is scored with a "held-out" estimate that leaves it out.
- Each strength's figure is averaged with those of its neighbours.
- "biased", and then "logit-adjust", win if they are within one bootstrap standard error of the
  best.

A strength that gives up more of the biased R@50 than AUTO.MAX_RECALL_LOSS is passed over.
Validation data that shares images with DATASETS.TEST is not used.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from sgg_d2.evaluation.bootstrap import standard_error
from sgg_d2.structures.relation_nms import RelationNMS

# Recall changes slowly with strength, so a peak that is gone a tenth or two away was luck.
_SMOOTHING = 0.12


@dataclass(frozen=True)
class Candidate:
    """Describes a scoring at its best strength.

    Attributes:
        method: the scoring's name.
        figure: the objective at that strength, as it was measured.
        smoothed: the weighted mean of the objective at that strength and the neighbouring ones.
        margin: the standard error of the gap between `smoothed` and the best candidate's.
    """

    method: str
    strength: float
    figure: float
    smoothed: float
    margin: float


@dataclass(frozen=True)
class Choice:
    """Reports what "auto" chose. Its text is a table of the candidates.

    Attributes:
        objective: the name of the recall that was maximised, such as "F@50".
        num_images: the number of validation images that were scored.
        relation_nms: its settings, if the candidates were ranked with it.
    """

    objective: str
    num_images: int
    chosen: Candidate
    candidates: Sequence[Candidate]
    relation_nms: RelationNMS | None = None

    def __str__(self) -> str:
        rows = [list(vars(candidate).values()) for candidate in self.candidates]
        headers = ["scoring", "strength", self.objective, "smoothed", "error of gap to best"]
        nms = f" with relation NMS {self.relation_nms}" if self.relation_nms else ""
        return (
            f"{tabulate(rows, headers, floatfmt='.1f')}\n"
            f"On {self.num_images} validation images{nms}, auto is {self.chosen.method} "
            f"at strength {self.chosen.strength:g}."
        )


def choose(
    curves: Mapping[str, np.ndarray],
    strengths: Sequence[float],
    plain: Collection[str],
    allowed: Mapping[str, np.ndarray] | None = None,
) -> tuple[Candidate, list[Candidate]]:
    """Returns the chosen candidate, and all candidates.

    The best smoothed figure wins, unless no correction at all, or else a `plain` method, comes
    within one standard error of it.

    Args:
        curves: for each method, (S, 1 + B) the objective at each strength, on the data as it is
            and on B resamples that all methods share.
        strengths: the S strengths, of which the first is 0.
        plain: the methods that estimate nothing from the model's output.
        allowed: for each method, (S,) whether a strength may be chosen. None allows all.
    """
    offsets = np.subtract.outer(strengths, strengths) / _SMOOTHING
    kernel = np.exp(-np.square(offsets) / 2)
    kernel /= kernel.sum(axis=1, keepdims=True)

    biased = next(iter(curves.values()))[0]
    peaks = {"biased": (0.0, biased[0], biased)}
    for method, curve in curves.items():
        smoothed = kernel @ curve
        rows = [row for row in range(1, len(strengths)) if not allowed or allowed[method][row]]
        if rows:
            row = rows[int(smoothed[rows, 0].argmax())]
            peaks[method] = strengths[row], curve[row, 0], smoothed[row]
    best = max((smoothed for _, _, smoothed in peaks.values()), key=lambda smoothed: smoothed[0])
    candidates = [
        Candidate(method, strength, float(figure), float(top[0]), float(standard_error(best - top)))
        for method, (strength, figure, top) in peaks.items()
    ]
    preferred = [candidate for candidate in candidates if candidate.method in ("biased", *plain)]
    close = (x for x in preferred if best[0] - x.smoothed <= x.margin)
    return next(close, max(candidates, key=lambda candidate: candidate.smoothed)), candidates
