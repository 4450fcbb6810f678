"""The result of VRD's protocol: recalls that are pooled over rows, with their intervals."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from tabulate import tabulate

from sgg_d2.errors import InputError, unknown_name
from sgg_d2.evaluation.bootstrap import Interval, resampled_sums
from sgg_d2.evaluation.report import ScoreReport

CUTOFFS = (50, 100)
NUM_RESAMPLES = 2_000


class Figure(NamedTuple):
    """One recall of the protocol. `detection` is "predicate", "phrase" or "relationship"."""

    detection: str
    zero_shot: bool
    cutoff: int


def figures_at(cutoffs: Iterable[int]) -> dict[str, Figure]:
    """Returns the protocol's recalls at these values of K, under keys such as "phrase-zR@50"."""
    return {
        f"{detection}-{'z' * zero_shot}R@{cutoff}": Figure(detection, zero_shot, cutoff)
        for detection, zero_shot, cutoff in product(
            ("predicate", "phrase", "relationship"), (False, True), cutoffs
        )
    }


FIGURES = figures_at(CUTOFFS)


@dataclass(frozen=True, eq=False)
class VRDReport(ScoreReport):
    """A `ScoreReport` that keeps the counts of each of the I annotated images.

    Its keys are those of `figures_at`, such as "relationship-R@50" and "phrase-zR@100". A figure
    is NaN, and has no rows, if it is zero-shot and there is no such set, or if it is of predicate
    detection and the file lists pairs that are not annotated.

    Attributes:
        images: the paths of the annotated images, in the order of the ground truth.
        taken, totals: under each key, (I,) how many rows of each image are taken, and of how many.
        cutoffs: the values of K.
        shortest_cut_list: the fewest triplets of an image whose list leaves pairs out. Figures at
            a larger K may be too low.
    """

    images: list[str] = field(repr=False)
    taken: dict[str, np.ndarray] = field(repr=False)
    totals: dict[str, np.ndarray] = field(repr=False)
    cutoffs: tuple[int, ...] = CUTOFFS
    shortest_cut_list: float = math.inf

    @staticmethod
    def pooled(
        taken: Mapping[str, np.ndarray], totals: Mapping[str, np.ndarray]
    ) -> dict[str, float]:
        """Returns the `figures` that belong to these counts."""
        return {key: float(_percent(taken[key].sum(), totals[key].sum())) for key in taken}

    def estimate(self, key: str) -> Interval:
        """Returns a recall in percent, with its 95% bootstrap interval over the images."""
        return Interval.of(self._resampled(key))

    def difference(self, baseline: "VRDReport", key: str) -> Interval:
        """Returns this recall minus the baseline's in points, with its paired 95% interval.

        Both must have been scored against the same annotations, whose resamples they then share.
        """
        ours, theirs = self._resampled(key), baseline._resampled(key)
        names = (list(map(os.path.basename, report.images)) for report in (self, baseline))
        totals = self.totals[key], baseline.totals[key]
        is_defined = all(total.any() for total in totals)
        if next(names) != next(names) or (is_defined and not np.array_equal(*totals)):
            raise InputError(
                f"the two reports have other images or rows for {key}; score both files with one "
                "VRDBenchmark"
            )
        return Interval.of(ours - theirs)

    def to_json(self) -> str:
        """Returns one JSON object: a `ScoreReport`'s, and the `rows` behind each defined figure."""
        figures = figures_at(self.cutoffs)
        rows = [figures[key]._asdict() | details for key, details in self._details()]
        return json.dumps(json.loads(super().to_json()) | {"rows": rows}, indent=2)

    def _tables(self) -> list[str]:
        rows = []
        for key, details in self._details():
            interval = "{:.2f} to {:.2f}".format(*details["interval"])
            rows.append([key, self.figures[key], interval, details["taken"], details["total"]])
        headers = ["", "recall", "95% interval", "rows taken", "of"]
        return [tabulate(rows, headers, floatfmt=".2f")]

    def _details(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields each defined figure's key, with its counts and its interval."""
        for key, value in self.figures.items():
            if not math.isnan(value):
                taken, total = int(self.taken[key].sum()), int(self.totals[key].sum())
                yield key, {"taken": taken, "total": total, "interval": self.estimate(key)[1:]}

    def _resampled(self, key: str) -> np.ndarray:
        """Returns the (1 + B,) recall of the images as they are, and of each resample."""
        if key not in self.taken:
            raise unknown_name("figure", key, self.taken)
        return self._resamples[key]

    @cached_property
    def _resamples(self) -> dict[str, np.ndarray]:
        counts = np.array([[of[key] for key in self.taken] for of in (self.taken, self.totals)])
        return dict(zip(self.taken, _percent(*resampled_sums(counts, NUM_RESAMPLES)), strict=True))


def _percent(taken: np.ndarray, total: np.ndarray) -> np.ndarray:
    return 100 * taken / np.where(total > 0, total, np.nan)
