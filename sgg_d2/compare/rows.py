"""The figures of each model under each scoring, with what is needed for their intervals."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sgg_d2.compare.runs import Run
from sgg_d2.evaluation.bootstrap import draw_resamples, standard_error

_ERRORS_IN_95_PERCENT = 1.96


@dataclass(frozen=True)
class Estimate:
    """`margin` is half the width of the 95% interval."""

    value: float
    margin: float

    @classmethod
    def of(cls, resampled: np.ndarray) -> "Estimate":
        return cls(float(resampled[0]), _ERRORS_IN_95_PERCENT * float(standard_error(resampled)))


@dataclass(frozen=True, eq=False)
class Row:
    """`figures` has (runs, 1 + B) for each metric: on the test images, then on their resamples."""

    task: str
    model: str
    scoring: str
    figures: dict[str, np.ndarray]

    @property
    def num_runs(self) -> int:
        return len(self.figures["R@50"])

    @property
    def title(self) -> str:
        return self.model if self.scoring == "biased" else f"{self.model}, {self.scoring}"

    def estimate(self, metric: str) -> Estimate:
        return Estimate.of(self._mean(metric))

    def difference(self, baseline: "Row", metric: str) -> Estimate:
        """Paired: both are resampled alike, so an image that is hard for both adds no doubt."""
        return Estimate.of(self._mean(metric) - baseline._mean(metric))

    def spread(self, metric: str) -> float:
        """The standard deviation between runs."""
        has_spread = self.num_runs > 1 and metric in self.figures
        return float(self.figures[metric][:, 0].std(ddof=1)) if has_spread else np.nan

    def _mean(self, metric: str) -> np.ndarray:
        # A checkpoint without training counts has no head, middle and tail.
        return self.figures.get(metric, self.figures["R@50"] * np.nan).mean(axis=0)


def make_rows(runs: Sequence[Run], num_resamples: int) -> list[Row]:
    weights = draw_resamples(runs[0].recalls["biased"].num_scored, num_resamples)
    groups = defaultdict(list)
    for run in runs:
        for scoring, recall in run.recalls.items():
            groups[run.entry.task, run.entry.name, scoring].append(recall.resampled(weights))
    return [
        Row(*key, {m: np.stack([x[m] for x in group]) for m in min(group, key=len)})
        for key, group in groups.items()
    ]
