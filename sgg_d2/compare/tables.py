"""Builds tables of each model under each scoring, in the layout of the DLFE paper.

All their numbers are written as CSV here, and `typesetting` writes them for reading.
"""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from sgg_d2.compare.cells import Caveat, Cell, best_of, explain_marks
from sgg_d2.compare.names import LISTED, VRD
from sgg_d2.compare.resampling import PredicateRecall
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.evaluation import vrd_report
from sgg_d2.evaluation.arrays import as_cutoffs
from sgg_d2.evaluation.bootstrap import draw_resamples, standard_error
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.export.writers import escape_formula

if TYPE_CHECKING:
    from sgg_d2.compare.runs import Run

GROUPS = ("head", "middle", "tail")
_METRICS = [
    *(f"{prefix}{name}" for prefix in ("", "ng-") for name in ("R", "mR", "F", "zR")),
    *(f"{group}-{prefix}mR" for prefix in ("", "ng-") for group in GROUPS),
]
_VRD_METRICS = list(dict.fromkeys(key.partition("@")[0] for key in vrd_report.FIGURES))
_TASK_NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet", VRD: "VRD's protocol"}
_ERRORS_IN_95_PERCENT = 1.96
IMAGES, SEEDS = "images", "seeds"  # What a ± can be over.
OVER_IMAGES = "95% bootstrap interval over the test images"
OVER_SEEDS = "standard deviation over seeds"


@dataclass(frozen=True)
class Estimate:
    """A measured `value`, and as `margin` half the width of its 95% bootstrap interval."""

    value: float
    margin: float

    @classmethod
    def of(cls, resampled: np.ndarray) -> "Estimate":
        """Summarizes (1 + B,) values: first on the test images, then on B resamples of them."""
        return cls(float(resampled[0]), _ERRORS_IN_95_PERCENT * float(standard_error(resampled)))


@dataclass(frozen=True, eq=False)
class Row:
    """The results of one model under one scoring, for all the runs that share the model's name.

    Attributes:
        task: "predcls", "sgcls" or "sgdet", or "vrd" for VRD's protocol.
        model: the name of the runs.
        scoring: NAME or NAME:STRENGTH, or LISTED for files of predictions.
        figures: for each metric, such as "R@50", (runs, 1 + B) values in percent: first on the
            test images, then on B resamples of them.
        options: as `Entry.options`, such as "relation NMS".
        by_predicate: each predicate's recall at one K, averaged over the runs, commonest first.
        caveats: for the metrics that a file of predictions cannot give in full, the reason.
    """

    task: str
    model: str
    scoring: str
    figures: dict[str, np.ndarray]
    options: tuple[str, ...] = ()
    by_predicate: Mapping[str, PredicateRecall] = field(default_factory=dict)
    caveats: Mapping[str, Caveat] = field(default_factory=dict)

    @property
    def num_runs(self) -> int:
        return len(next(iter(self.figures.values())))

    @property
    def is_plain(self) -> bool:
        """Whether no debiasing method of ours has scored it, so that it stands for its model."""
        return self.scoring in ("biased", LISTED)

    @property
    def title(self) -> str:
        return self.model if self.is_plain else f"{self.model}, {self.scoring}"

    @property
    def caption(self) -> str:
        """The title, followed by the options if there are any."""
        return f"{self.title} ({', '.join(self.options)})" if self.options else self.title

    def label(self, with_runs: bool = True) -> str:
        """Returns the model's name, with its number of runs and its options in brackets."""
        remarks = [f"{self.num_runs} runs"] * (with_runs and self.num_runs > 1) + [*self.options]
        return f"{self.model} ({', '.join(remarks)})" if remarks else self.model

    def with_caveat(self, metric: str) -> "Row":
        """Returns the row with a metric's caveat among its options, for the label of a chart."""
        caveat = self.caveats.get(metric)
        return replace(self, options=(*self.options, caveat.label)) if caveat else self

    def estimate(self, metric: str) -> Estimate:
        """Returns the mean over runs of a metric such as "R@50", or NaN if the row lacks it."""
        return Estimate.of(self._mean(metric))

    def difference(self, baseline: "Row", metric: str) -> Estimate:
        """Returns this row's metric minus the baseline's, with the interval of a paired test.

        Both rows are resampled alike, so an image that is hard for both does not widen it.
        """
        return Estimate.of(self._mean(metric) - baseline._mean(metric))

    def spread(self, metric: str) -> float:
        """Returns the standard deviation of a metric between runs, or NaN for a single run."""
        has_spread = self.num_runs > 1 and metric in self.figures
        return float(self.figures[metric][:, 0].std(ddof=1)) if has_spread else np.nan

    def cell(self, metric: str, over: str = IMAGES) -> Cell:
        """Returns a metric for a table, with a ± that is over IMAGES or over SEEDS."""
        mean = self.estimate(metric)
        plus_minus = self.spread(metric) if over == SEEDS else mean.margin
        return Cell(mean.value, plus_minus, self.caveats.get(metric))

    def difference_cell(self, baseline: "Row", metric: str) -> Cell:
        """Returns `difference` for a table. It has the caveats of both rows."""
        gap = self.difference(baseline, metric)
        caveat = Caveat.gravest(row.caveats.get(metric) for row in (self, baseline))
        return Cell(gap.value, gap.margin, caveat, is_signed=True)

    def _mean(self, metric: str) -> np.ndarray:
        # A checkpoint without training counts has no head, middle and tail.
        return self.figures.get(metric, next(iter(self.figures.values())) * np.nan).mean(axis=0)


def make_rows(runs: Sequence["Run"], num_resamples: int, cutoff: int = 50) -> list[Row]:
    """Returns a row for each task, model name and scoring. All rows share the same resamples.

    Args:
        cutoff: the K at which each predicate's recall is kept.
    """
    weights = draw_resamples(runs[0].recalls["biased"].num_scored, num_resamples)
    rows = []
    for run in runs:
        entry = run.entry
        for scoring, recall in run.recalls.items():
            figures = {metric: x[None] for metric, x in recall.resampled_figures(weights).items()}
            recalls = recall.resampled_by_predicate(weights, cutoff, run.num_relations)
            rows.append(Row(entry.task, entry.name, scoring, figures, entry.options, recalls))
    return average_runs(rows)


def average_runs(rows: Sequence[Row]) -> list[Row]:
    """Joins rows of one run each into a row for each task, model name and scoring."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.task, row.model, row.scoring].append(row)
    return list(map(_joined, groups.values()))


def _joined(runs: Sequence[Row]) -> Row:
    metrics = min((run.figures for run in runs), key=len)
    gravest = {x: Caveat.gravest(run.caveats.get(x) for run in runs) for x in metrics}
    by_predicate = {
        name: first._replace(resampled=np.mean([x.by_predicate[name].resampled for x in runs], 0))
        for name, first in runs[0].by_predicate.items()
    }
    return replace(
        runs[0],
        figures={x: np.concatenate([run.figures[x] for run in runs]) for x in metrics},
        by_predicate=by_predicate,
        caveats={metric: caveat for metric, caveat in gravest.items() if caveat},
    )


@dataclass(frozen=True, init=False)
class Layout:
    """The columns of the main tables, and the row that differences are taken from.

    Attributes:
        metrics: names without a cutoff, such as "ng-mR".
        cutoffs: the values of K. Each metric has a column for each.
        baseline: MODEL or MODEL,SCORING; None stands for the first row.
        plus_minus: what the ± of a figure is over: "images" for its 95% bootstrap interval, or
            "seeds" for the standard deviation of a model's runs. With None it is over seeds in
            the table of predictors, and over images elsewhere. A difference's is over images.
        headline: the metrics, such as "R@50", that the table of predictors has for each scoring.
            The defaults would make that too wide, so it has R and mR unless `metrics` are given,
            at 50 unless `cutoffs` are.
    """

    metrics: Sequence[str] = ("R", "mR", "ng-mR", "F")
    cutoffs: Sequence[int] = CUTOFFS
    baseline: str | None = None
    plus_minus: str | None = None
    headline: Sequence[str] = field(init=False)

    def __init__(
        self,
        metrics: Sequence[str] | None = None,
        cutoffs: Sequence[int] | None = None,
        baseline: str | None = None,
        plus_minus: str | None = None,
    ) -> None:
        if cutoffs is not None:
            as_cutoffs(cutoffs)
        if plus_minus not in (None, IMAGES, SEEDS):
            raise unknown_name("kind of ±", str(plus_minus), (IMAGES, SEEDS))
        vars(self).update(  # The instance is frozen.
            metrics=Layout.metrics if metrics is None else metrics,
            cutoffs=Layout.cutoffs if cutoffs is None else cutoffs,
            baseline=baseline,
            plus_minus=plus_minus,
            headline=tuple(f"{x}@{k}" for x in metrics or ("R", "mR") for k in cutoffs or (50,)),
        )
        for metric in self.metrics:
            if metric not in (*_METRICS, *_VRD_METRICS):
                raise unknown_name("metric", metric, [*_METRICS, *_VRD_METRICS])

    @property
    def measured_cutoffs(self) -> list[int]:
        """Every K of table.csv, which has the usual ones whatever the tables show."""
        return sorted({*CUTOFFS, *self.cutoffs})

    @property
    def plotted_cutoff(self) -> int:
        """The K of the figures."""
        return 50 if 50 in self.cutoffs else self.cutoffs[0]

    def for_protocol(self, is_vrd: bool) -> "Layout":
        """Refuses metrics of the other protocol, and gives VRD's protocol its own defaults."""
        layout = self
        if is_vrd:
            usual = [metric for metric in _VRD_METRICS if metric.endswith("-R")]
            metrics = usual if self.metrics is Layout.metrics else self.metrics
            cutoffs = vrd_report.CUTOFFS if self.cutoffs is Layout.cutoffs else self.cutoffs
            layout = Layout(metrics, cutoffs, self.baseline, self.plus_minus)
        known = _VRD_METRICS if is_vrd else _METRICS
        if others := [metric for metric in layout.metrics if metric not in known]:
            problem = "is not of" if is_vrd else "needs"
            raise InputError(
                f"the metric {others[0]} {problem} --protocol vrd; choose from {', '.join(known)}"
            )
        return layout

    def baseline_among(self, rows: Sequence[Row]) -> Row:
        """Returns the baseline among the rows of one task, or the first if it is not there."""
        return next((row for row in rows if self.is_baseline(row)), rows[0])

    def is_baseline(self, row: Row) -> bool:
        """Returns whether `baseline` names this row."""
        return self.names(row.model, row.scoring)

    def names(self, model: str, scoring: str) -> bool:
        """Returns whether `baseline` names these, with or without a space after the comma."""
        titles = [f"{model},{scoring}", *[model] * (scoring in ("biased", LISTED))]
        return str(self.baseline).replace(", ", ",") in (x.replace(", ", ",") for x in titles)


@dataclass(frozen=True)
class Table:
    """A table of unescaped text.

    Attributes:
        groups: if any columns are grouped, the heading above each header, or "" for none.
        num_names: how many columns of names come before those of numbers.
        best: the row and the column, in `cells`, of each figure that is the best of its column.
        legend: sentences that say what the ± and the marks in the cells stand for.
    """

    title: str
    headers: list[str]
    cells: list[list[str]]
    groups: Sequence[str] = ()
    num_names: int = 2
    best: Collection[tuple[int, int]] = ()
    legend: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        title: str,
        headers: list[str],
        names: Sequence[list[str]],
        cells: Sequence[Sequence[Cell]],
        plus_minus: str,
        groups: Sequence[str] = (),
    ) -> "Table":
        """Makes a table of each row's names and figures. Differences have no best.

        Args:
            plus_minus: the sentence that says what the ± is.
        """
        num_names = len(names[0])
        columns = enumerate(zip(*cells, strict=True), start=num_names)
        best = {(row, at) for at, x in columns if not x[0].is_signed for row in best_of(x)}
        text = [[*first, *map(str, rest)] for first, rest in zip(names, cells, strict=True)]
        legend = [plus_minus, *explain_marks(cell for line in cells for cell in line)]
        return cls(title, headers, text, groups, num_names, best, legend)

    def explained(self, mark: str) -> str:
        """Returns the whole legend, for a format that shows the best figures by `mark`."""
        best = [f"{mark} marks the best of each column."] if self.best else []
        return " ".join([*self.legend[:1], *best, *self.legend[1:]])


def explain_plus_minus(rows: Sequence[Row], over: str) -> str:
    """Returns the sentence that says what the ± after these rows' figures is."""
    counts = sorted({row.num_runs for row in rows} - {1})
    if over == IMAGES:
        return f"± is the {OVER_IMAGES}{', not the spread of seeds' * bool(counts)}."
    if not counts:
        return "There is no ± over seeds, since each model has one run."
    single = " A model with one run has none." * any(row.num_runs == 1 for row in rows)
    return f"± is the {OVER_SEEDS} (n = {' or '.join(map(str, counts))}).{single}"


def make_tables(rows: Sequence[Row], layout: Layout) -> list[Table]:
    """Returns up to three tables for each task.

    They hold the metrics, their differences from the baseline, and the mean recalls of head,
    middle and tail predicates.
    """
    tables = []
    for task, task_rows in by_task(rows).items():
        name, baseline = task_name(task), layout.baseline_among(task_rows)
        tables.append(_table(name, task_rows, layout.metrics, layout))
        if others := [row for row in task_rows if row is not baseline]:
            title = f"{name}: paired differences from {baseline.caption}"
            tables.append(_table(title, others, layout.metrics, layout, baseline))
        if any("head-mR@50" in row.figures for row in task_rows):
            lacks_ng = any(Caveat.ONE_PREDICATE in row.caveats.values() for row in task_rows)
            groups = [f"{group}-mR" if lacks_ng else f"{group}-ng-mR" for group in GROUPS]
            title = f"{name}: by how common the predicates are"
            tables.append(_table(title, task_rows, groups, layout))
    return tables


def by_task(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Groups rows by task, in the order PredCls, SGCls, SGDet. Tasks without rows are left out."""
    grouped = {task: [row for row in rows if row.task == task] for task in _TASK_NAMES}
    return {task: task_rows for task, task_rows in grouped.items() if task_rows}


def task_name(task: str) -> str:
    """Returns a task's name as papers spell it, such as "PredCls" for "predcls"."""
    return _TASK_NAMES[task]


def to_csv(rows: Sequence[Row], layout: Layout) -> str:
    """Returns CSV text with a line for every metric of every row, whatever the layout's columns."""
    over = layout.plus_minus or IMAGES
    lines: list[Sequence[object]] = []
    for task_rows in by_task(rows).values():
        baseline = layout.baseline_among(task_rows)
        metrics = {metric for row in task_rows for metric in row.figures}
        cells = {metric: [row.cell(metric, over) for row in task_rows] for metric in metrics}
        for at, row in enumerate(task_rows):
            for metric in row.figures:
                mean, gap = row.estimate(metric), row.difference(baseline, metric)
                numbers = mean.value, mean.margin, row.spread(metric), gap.value, gap.margin
                names = row.task, row.model, row.scoring, row.num_runs, metric
                cell, is_best = cells[metric][at], at in best_of(cells[metric])
                shown = cell.plus_minus, OVER_SEEDS if over == SEEDS else OVER_IMAGES
                marks = int(is_best), cell.caveat.label if cell.caveat else ""
                lines.append([*names, *numbers, ", ".join(row.options), *shown, *marks])
    headers = "task model scoring runs metric value margin run_std difference difference_margin"
    headers += " options plus_minus plus_minus_is best caveat"
    return as_csv(headers.split(), lines)


def as_csv(headers: Sequence[str], lines: Sequence[Sequence[object]]) -> str:
    """Returns CSV text in which floats have six digits, NaN is empty and no text is a formula."""

    def cell(value: object) -> object:
        if isinstance(value, float):
            return "" if math.isnan(value) else float(f"{value:.6g}")
        return escape_formula(value)

    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(cell, line) for line in [headers, *lines])
    return text.getvalue()


def _table(
    title: str,
    rows: Sequence[Row],
    metrics: Sequence[str],
    layout: Layout,
    baseline: Row | None = None,
) -> Table:
    """Returns a table of the rows' metrics, or of their differences from `baseline` if given."""
    over = IMAGES if baseline else layout.plus_minus or IMAGES
    keys = list(dict.fromkeys(f"{metric}@{k}" for metric in metrics for k in layout.cutoffs))
    cells = [
        [row.difference_cell(baseline, key) if baseline else row.cell(key, over) for key in keys]
        for row in rows
    ]
    num_names = 1 if all(row.scoring == LISTED for row in rows) else 2
    names = [[row.label(), row.scoring][:num_names] for row in rows]
    headers = [*["Model", "Scoring"][:num_names], *keys]
    plus_minus = explain_plus_minus([*rows, baseline] if baseline else rows, over)
    return Table.of(title, headers, names, cells, plus_minus)
