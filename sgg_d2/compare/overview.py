"""Builds the table that papers print: a row for each predictor, and columns for each scoring."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from sgg_d2.compare.cells import Cell, best_of
from sgg_d2.compare.names import BORROWED, LISTED
from sgg_d2.compare.tables import (
    IMAGES,
    OVER_IMAGES,
    OVER_SEEDS,
    SEEDS,
    Estimate,
    Layout,
    Row,
    Table,
    as_csv,
    by_task,
    explain_plus_minus,
    task_name,
)

_USUAL_SCORINGS = ("biased", "dlfe", "tde", "auto")

Column = tuple[str, str]  # A scoring, and a metric such as "R@50".


@dataclass(frozen=True)
class Overview:
    """The models of one task against the scorings.

    Attributes:
        task: "predcls", "sgcls" or "sgdet".
        models: the rows of each model, by its name and then by their scoring. A file of
            predictions has its one row under every scoring.
        scorings, metrics: each scoring has a group of columns, one for each metric.
        baseline: the row that `--baseline` names. If it is a biased one, it stands for its model,
            and each column is compared with that model's. Otherwise all are compared with it.
        seconds: each model's time for an image, if that was measured.
        plus_minus: what the ± of a mean is over, SEEDS or IMAGES.
    """

    task: str
    models: dict[str, dict[str, Row]]
    scorings: Sequence[str]
    metrics: Sequence[str]
    baseline: Row
    seconds: dict[str, float]
    plus_minus: str = SEEDS

    @property
    def columns(self) -> list[Column]:
        return [(scoring, metric) for scoring in self.scorings for metric in self.metrics]

    def mean(self, model: str, column: Column) -> tuple[float, float]:
        """Returns a cell's mean and standard deviation over the runs. What is unknown is NaN."""
        row, metric = self.models[model].get(column[0]), column[1]
        return (row.estimate(metric).value, row.spread(metric)) if row else (math.nan, math.nan)

    def difference(self, model: str, column: Column) -> Estimate:
        """Returns a cell's paired difference from the baseline, or NaN if either is lacking."""
        gap = self._difference_cell(model, column)
        return Estimate(gap.value, gap.plus_minus)

    def cell(self, model: str, column: Column, over: str | None = None) -> Cell:
        """Returns a model's mean in a column, with its ± over `over`, or else as in the table."""
        row = self.models[model].get(column[0])
        return row.cell(column[1], over or self.plus_minus) if row else Cell()

    def tables(self) -> list[Table]:
        """Returns the table of means and, if there is anything to compare, that of differences."""
        name, is_by_column = task_name(self.task), self.baseline.is_plain
        means = self._table(name, list(self.models), self.cell, self.plus_minus)
        tables = [self._with_times(means) if self.seconds else means]
        if others := [x for x in self.models if x != self.baseline.model or not is_by_column]:
            title = f"{name}: paired differences from {self.baseline.caption}"
            title += " under the same scoring" * is_by_column
            tables.append(self._table(title, others, self._difference_cell, IMAGES))
        return tables

    def _difference_cell(self, model: str, column: Column) -> Cell:
        scoring, metric = column
        row, other = self.models[model].get(scoring), self.models[self.baseline.model].get(scoring)
        if not self.baseline.is_plain:
            other = self.baseline
        return (
            row.difference_cell(other, metric)
            if row and other and row is not other
            else Cell(is_signed=True)
        )

    def _table(
        self, title: str, models: Sequence[str], cell: Callable[[str, Column], Cell], over: str
    ) -> Table:
        plain = [rows["biased"] for rows in self.models.values()]
        # One note says how many runs there are, unless that differs from model to model.
        is_uneven = len({row.num_runs for row in plain}) > 1
        names = [[self.models[model]["biased"].label(with_runs=is_uneven)] for model in models]
        cells = [[cell(model, column) for column in self.columns] for model in models]
        groups, headers = map(list, zip(("", "Model"), *self.columns, strict=True))
        return Table.of(title, headers, names, cells, explain_plus_minus(plain, over), groups)

    def _with_times(self, table: Table) -> Table:
        times = [1000 * self.seconds.get(model, math.nan) for model in self.models]
        cells = [[*line, str(Cell(x))] for line, x in zip(table.cells, times, strict=True)]
        fastest = {(row, len(table.headers)) for row in best_of([Cell(-x) for x in times])}
        headers, groups = [*table.headers, "ms an image"], [*table.groups, ""]
        best = {*table.best, *fastest}
        return replace(table, headers=headers, cells=cells, groups=groups, best=best)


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
    shown, over = shown or [LISTED], layout.plus_minus or SEEDS
    overviews = []
    for task, task_rows in by_task(rows).items():
        models: dict[str, dict[str, Row]] = {}
        for row in task_rows:
            under = ["biased", *shown] if row.scoring == LISTED else [row.scoring]
            models.setdefault(row.model, {}).update(dict.fromkeys(under, row))
        timed = {model: seconds[task, model] for model in models if (task, model) in seconds}
        baseline = layout.baseline_among(task_rows)
        overviews.append(Overview(task, models, shown, layout.headline, baseline, timed, over))
    return overviews


def explain_overviews(overviews: Sequence[Overview], num_resamples: int) -> list[str]:
    """Returns the notes that say what the cells of the overviews' tables are."""
    counts = sorted({x["biased"].num_runs for view in overviews for x in view.models.values()})
    runs = f"its {counts[0]} runs" if len(counts) == 1 else "its runs"
    means = f"A cell is a model's mean over {runs}."
    has_files = any(x["biased"].scoring == LISTED for y in overviews for x in y.models.values())
    return [
        means if counts[-1] > 1 else "Each model has one run, so the spread of seeds is unknown.",
        *["A file of predictions has the same figures under every scoring."] * has_files,
        "After a difference, ± gives its 95% interval: 1.96 standard errors to each side, "
        f"from {num_resamples} resamples of the test images, which are the same for all models. "
        "Seeds are averaged and not resampled, so the interval leaves their spread out.",
    ]


def overviews_to_csv(overviews: Sequence[Overview]) -> str:
    """Returns CSV text with a line for each task and model, and the numbers of each cell."""
    parts = ("", " std", " difference", " difference_margin")
    headers = ["task", "model", "options", "runs", "baseline", "ms_per_image"]
    columns = list(map(" ".join, overviews[0].columns))
    headers += [name + part for name in columns for part in parts]
    headers += [name + part for name in columns for part in (" margin", " caveat")]
    headers += ["std_is", "margin_is"]
    lines = []
    for overview in overviews:
        for model, rows in overview.models.items():
            line: list[object] = [overview.task, model, ", ".join(rows["biased"].options)]
            numbers = [1000 * overview.seconds.get(model, math.nan)]
            for column in overview.columns:
                gap = overview.difference(model, column)
                numbers += [*overview.mean(model, column), gap.value, gap.margin]
            line += [rows["biased"].num_runs, overview.baseline.title, *numbers]
            for cell in (overview.cell(model, column, IMAGES) for column in overview.columns):
                line += [cell.plus_minus, cell.caveat.label if cell.caveat else ""]
            lines.append([*line, OVER_SEEDS, OVER_IMAGES])
    return as_csv(headers, lines)
