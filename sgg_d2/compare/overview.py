"""Builds the table that papers print: a row for each predictor, and columns for each scoring."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sgg_d2.compare.runs import BORROWED
from sgg_d2.compare.tables import Estimate, Layout, Row, Table, as_csv, by_task, task_name

_USUAL_SCORINGS = ("biased", "dlfe", "tde", "auto")
_UNKNOWN = Estimate(math.nan, math.nan)

Column = tuple[str, str]  # A scoring, and a metric such as "R@50".


@dataclass(frozen=True)
class Overview:
    """The models of one task against the scorings.

    Attributes:
        task: "predcls", "sgcls" or "sgdet".
        models: the rows of each model, by its name and then by their scoring.
        scorings, metrics: each scoring has a group of columns, one for each metric.
        baseline: the row that `--baseline` names. If it is a biased one, it stands for its model,
            and each column is compared with that model's. Otherwise all are compared with it.
        seconds: each model's time for an image, if that was measured.
    """

    task: str
    models: dict[str, dict[str, Row]]
    scorings: Sequence[str]
    metrics: Sequence[str]
    baseline: Row
    seconds: dict[str, float]

    @property
    def columns(self) -> list[Column]:
        return [(scoring, metric) for scoring in self.scorings for metric in self.metrics]

    def mean(self, model: str, column: Column) -> tuple[float, float]:
        """Returns a cell's mean and standard deviation over the runs. What is unknown is NaN."""
        row, metric = self.models[model].get(column[0]), column[1]
        return (row.estimate(metric).value, row.spread(metric)) if row else (math.nan, math.nan)

    def difference(self, model: str, column: Column) -> Estimate:
        """Returns a cell's paired difference from the baseline, or NaN if either is lacking."""
        scoring, metric = column
        row, other = self.models[model].get(scoring), self.models[self.baseline.model].get(scoring)
        if self.baseline.scoring != "biased":
            other = self.baseline
        return row.difference(other, metric) if row and other and row is not other else _UNKNOWN

    def tables(self) -> list[Table]:
        """Returns the table of means and, if there is anything to compare, that of differences."""
        name, is_by_column = task_name(self.task), self.baseline.scoring == "biased"
        has_spread = any(rows["biased"].num_runs > 1 for rows in self.models.values())
        title = name + ": means of runs ± their standard deviation" * has_spread
        tables = [self._table(title, list(self.models), self._mean_text, bool(self.seconds))]
        if others := [x for x in self.models if x != self.baseline.model or not is_by_column]:
            title = f"{name}: paired differences from {self.baseline.caption}"
            title += " under the same scoring" * is_by_column + " ± their 95% intervals"
            tables.append(self._table(title, others, self._difference_text, False))
        return tables

    def _table(
        self, title: str, models: Sequence[str], text: Callable[[str, Column], str], is_timed: bool
    ) -> Table:
        # One note says how many runs there are, unless that differs from model to model.
        is_uneven = len({rows["biased"].num_runs for rows in self.models.values()}) > 1
        cells = [
            [self.models[model]["biased"].label(with_runs=is_uneven)]
            + [text(model, column) for column in self.columns]
            + ([f"{1000 * self.seconds[model]:.1f}"] if is_timed else [])
            for model in models
        ]
        headings = [("", "Model"), *self.columns, *[("", "ms an image")] * is_timed]
        groups, headers = map(list, zip(*headings, strict=True))
        return Table(title, headers, cells, groups, num_names=1)

    def _mean_text(self, model: str, column: Column) -> str:
        mean, spread = self.mean(model, column)
        if math.isnan(mean):
            return "-"
        return f"{mean:.1f}" if math.isnan(spread) else f"{mean:.1f}±{spread:.1f}"

    def _difference_text(self, model: str, column: Column) -> str:
        gap = self.difference(model, column)
        if math.isnan(gap.value):
            return "-"
        return f"{gap.value:+.1f}±{gap.margin:.1f}"


def make_overviews(
    rows: Sequence[Row],
    scorings: Sequence[str],
    layout: Layout,
    seconds: Mapping[tuple[str, str], float],
) -> list[Overview]:
    """Returns an overview for each task. All of them have the same columns.

    Args:
        scorings: those that were asked for. Without any, the usual ones that some model has.
        seconds: the time for an image, by task and model.
    """
    present = {row.scoring for row in rows}
    shown = list(dict.fromkeys(scorings)) or [x for x in _USUAL_SCORINGS if x in present]
    shown += [BORROWED] * (BORROWED in present)
    overviews = []
    for task, task_rows in by_task(rows).items():
        models: dict[str, dict[str, Row]] = {}
        for row in task_rows:
            models.setdefault(row.model, {})[row.scoring] = row
        timed = {model: seconds[task, model] for model in models if (task, model) in seconds}
        baseline = layout.baseline_among(task_rows)
        overviews.append(Overview(task, models, shown, layout.headline, baseline, timed))
    return overviews


def explain_overviews(overviews: Sequence[Overview], num_resamples: int) -> list[str]:
    """Returns the notes that say what the cells of the overviews' tables are."""
    counts = sorted({x["biased"].num_runs for view in overviews for x in view.models.values()})
    runs = f"its {counts[0]} runs" if len(counts) == 1 else "its runs"
    means = f"A cell is a model's mean over {runs}, ± their standard deviation."
    return [
        means if counts[-1] > 1 else "Each model has one run, so the spread of seeds is unknown.",
        "After a difference, ± gives its 95% interval: 1.96 standard errors to each side, "
        f"from {num_resamples} resamples of the test images, which are the same for all models. "
        "Seeds are averaged and not resampled, so the interval leaves their spread out.",
    ]


def overviews_to_csv(overviews: Sequence[Overview]) -> str:
    """Returns CSV text with a line for each task and model, and four numbers for each cell."""
    parts = ("", " std", " difference", " difference_margin")
    headers = ["task", "model", "options", "runs", "baseline", "ms_per_image"]
    headers += [" ".join(column) + part for column in overviews[0].columns for part in parts]
    lines = []
    for overview in overviews:
        for model, rows in overview.models.items():
            line = [overview.task, model, ", ".join(rows["biased"].options)]
            numbers = [1000 * overview.seconds.get(model, math.nan)]
            for column in overview.columns:
                gap = overview.difference(model, column)
                numbers += [*overview.mean(model, column), gap.value, gap.margin]
            lines.append([*line, rows["biased"].num_runs, overview.baseline.title, *numbers])
    return as_csv(headers, lines)
