"""Builds tables of each model under each scoring, in the layout of the DLFE paper.

Tables are written as plain text, Markdown and LaTeX, and all their numbers as CSV.
"""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
from tabulate import tabulate

from sgg_d2.compare.runs import Run
from sgg_d2.errors import unknown_name
from sgg_d2.evaluation.bootstrap import draw_resamples, standard_error
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.export.writers import escape_formula
from sgg_d2.visualization.content import one_line

GROUPS = ("head", "middle", "tail")
_METRICS = [
    *(f"{prefix}{name}" for prefix in ("", "ng-") for name in ("R", "mR", "F", "zR")),
    *(f"{group}-{prefix}mR" for prefix in ("", "ng-") for group in GROUPS),
]
_TASK_NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\^{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {special: f"\\{special}" for special in "&%$#_{}"}
_ERRORS_IN_95_PERCENT = 1.96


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
        task: "predcls", "sgcls" or "sgdet".
        model: the name of the runs.
        scoring: NAME or NAME:STRENGTH.
        figures: for each metric, such as "R@50", (runs, 1 + B) values in percent: first on the
            test images, then on B resamples of them.
        options: as `Entry.options`, such as "relation NMS".
    """

    task: str
    model: str
    scoring: str
    figures: dict[str, np.ndarray]
    options: tuple[str, ...] = ()

    @property
    def num_runs(self) -> int:
        return len(self.figures["R@50"])

    @property
    def title(self) -> str:
        return self.model if self.scoring == "biased" else f"{self.model}, {self.scoring}"

    @property
    def caption(self) -> str:
        """The title, followed by the options if there are any."""
        return f"{self.title} ({', '.join(self.options)})" if self.options else self.title

    def label(self, with_runs: bool = True) -> str:
        """Returns the model's name, with its number of runs and its options in brackets."""
        remarks = [f"{self.num_runs} runs"] * (with_runs and self.num_runs > 1) + [*self.options]
        return f"{self.model} ({', '.join(remarks)})" if remarks else self.model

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

    def _mean(self, metric: str) -> np.ndarray:
        # A checkpoint without training counts has no head, middle and tail.
        return self.figures.get(metric, self.figures["R@50"] * np.nan).mean(axis=0)


def make_rows(runs: Sequence[Run], num_resamples: int) -> list[Row]:
    """Returns a row for each task, model name and scoring. All rows share the same resamples."""
    weights = draw_resamples(runs[0].recalls["biased"].num_scored, num_resamples)
    options = {(run.entry.task, run.entry.name): run.entry.options for run in runs}
    groups = defaultdict(list)
    for run in runs:
        for scoring, recall in run.recalls.items():
            groups[run.entry.task, run.entry.name, scoring].append(recall.resampled(weights))
    rows = []
    for (task, model, scoring), group in groups.items():
        figures = {metric: np.stack([x[metric] for x in group]) for metric in min(group, key=len)}
        rows.append(Row(task, model, scoring, figures, options[task, model]))
    return rows


@dataclass(frozen=True, init=False)
class Layout:
    """The columns of the main tables, and the row that differences are taken from.

    Attributes:
        metrics: names without a cutoff, such as "ng-mR". Each is a column.
        cutoffs: the values of K that every column shows, out of 20, 50 and 100.
        baseline: MODEL or MODEL,SCORING; None stands for the first row.
        headline: the metrics, such as "R@50", that the table of predictors has for each scoring.
            The defaults would make that too wide, so it has R and mR unless `metrics` are given,
            at 50 unless `cutoffs` are.
    """

    metrics: Sequence[str] = ("R", "mR", "ng-mR", "F")
    cutoffs: Sequence[int] = CUTOFFS
    baseline: str | None = None
    headline: Sequence[str] = field(init=False)

    def __init__(
        self,
        metrics: Sequence[str] | None = None,
        cutoffs: Sequence[int] | None = None,
        baseline: str | None = None,
    ) -> None:
        vars(self).update(  # The instance is frozen.
            metrics=Layout.metrics if metrics is None else metrics,
            cutoffs=Layout.cutoffs if cutoffs is None else cutoffs,
            baseline=baseline,
            headline=tuple(f"{x}@{k}" for x in metrics or ("R", "mR") for k in cutoffs or (50,)),
        )
        for metric in self.metrics:
            if metric not in _METRICS:
                raise unknown_name("metric", metric, _METRICS)
        for cutoff in self.cutoffs:
            if cutoff not in CUTOFFS:
                raise unknown_name("cutoff", str(cutoff), map(str, CUTOFFS))

    def baseline_among(self, rows: Sequence[Row]) -> Row:
        """Returns the baseline among the rows of one task, or the first if it is not there."""
        return next((row for row in rows if self.is_baseline(row)), rows[0])

    def is_baseline(self, row: Row) -> bool:
        """Returns whether `baseline` names this row."""
        return self.names(row.model, row.scoring)

    def names(self, model: str, scoring: str) -> bool:
        """Returns whether `baseline` names these, with or without a space after the comma."""
        titles = [f"{model},{scoring}", *[model] * (scoring == "biased")]
        return str(self.baseline).replace(", ", ",") in (x.replace(", ", ",") for x in titles)


@dataclass(frozen=True)
class Table:
    """A table of unescaped text.

    Attributes:
        groups: if any columns are grouped, the heading above each header, or "" for none.
        num_names: how many columns of names come before those of numbers.
    """

    title: str
    headers: list[str]
    cells: list[list[str]]
    groups: Sequence[str] = ()
    num_names: int = 2


def make_tables(rows: Sequence[Row], layout: Layout) -> list[Table]:
    """Returns up to three tables for each task.

    They hold the metrics, their differences from the baseline, and the mean recalls of head,
    middle and tail predicates.
    """
    tables = []
    for task, task_rows in by_task(rows).items():
        name, baseline = task_name(task), layout.baseline_among(task_rows)
        tables.append(_table(name, task_rows, layout.metrics, layout.cutoffs))
        if others := [row for row in task_rows if row is not baseline]:
            title = f"{name}: paired differences from {baseline.caption}"
            tables.append(_table(title, others, layout.metrics, layout.cutoffs, baseline))
        if any("head-mR@50" in row.figures for row in task_rows):
            groups = [f"{group}-ng-mR" for group in GROUPS]
            title = f"{name}: by how common the predicates are"
            tables.append(_table(title, task_rows, groups, layout.cutoffs))
    return tables


def by_task(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Groups rows by task, in the order PredCls, SGCls, SGDet. Tasks without rows are left out."""
    grouped = {task: [row for row in rows if row.task == task] for task in _TASK_NAMES}
    return {task: task_rows for task, task_rows in grouped.items() if task_rows}


def task_name(task: str) -> str:
    """Returns a task's name as papers spell it, such as "PredCls" for "predcls"."""
    return _TASK_NAMES[task]


def to_text(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Returns the tables as aligned plain text, followed by the notes."""
    parts = [f"{one_line(table.title)}\n{_tabulate(table, 'simple', str)}" for table in tables]
    return "\n\n".join([*parts, "\n".join(map(one_line, notes))]) + "\n"


def to_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Returns the tables as Markdown, each under a heading, followed by the notes."""
    parts = [f"## {_markdown(x.title)}\n\n{_tabulate(x, 'pipe', _markdown)}" for x in tables]
    return "\n\n".join([*parts, *map(_markdown, notes)]) + "\n"


def to_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Returns the tables as LaTeX for the booktabs package, with the notes as comments."""
    parts = [f"% {one_line(note)}" for note in ["Needs \\usepackage{booktabs}.", *notes]]
    for table in tables:
        top, head, body, end = _tabulate(table, "latex_raw", _latex).split("\\hline")
        head = _latex_groups(table.groups) + head
        parts += [
            "\n\\begin{table*}\n\\centering\\scriptsize",
            f"\\caption{{{_latex(table.title)}}}",
            f"{top}\\toprule{head}\\midrule{body}\\bottomrule{end}\n\\end{{table*}}",
        ]
    return "\n".join(parts) + "\n"


def _latex_groups(groups: Sequence[str]) -> str:
    """Returns the line of headings that span several columns, and the rules under them."""
    headings, rules, end = [], [], 0
    for name, columns in groupby(groups):
        start, end = end + 1, end + len(list(columns))
        headings.append(f"\\multicolumn{{{end - start + 1}}}{{c}}{{{_latex(name)}}}")
        rules += [f"\\cmidrule(lr){{{start}-{end}}}"] * bool(name)
    return f"\n {' & '.join(headings)} \\\\\n {' '.join(rules)}" if groups else ""


def to_csv(rows: Sequence[Row], layout: Layout) -> str:
    """Returns CSV text with a line for every metric of every row, whatever the layout's columns."""
    lines: list[Sequence[object]] = []
    for task_rows in by_task(rows).values():
        baseline = layout.baseline_among(task_rows)
        for row in task_rows:
            for metric in row.figures:
                mean, gap = row.estimate(metric), row.difference(baseline, metric)
                numbers = mean.value, mean.margin, row.spread(metric), gap.value, gap.margin
                names = row.task, row.model, row.scoring, row.num_runs, metric
                lines.append([*names, *numbers, ", ".join(row.options)])
    headers = "task model scoring runs metric value margin run_std difference difference_margin"
    return as_csv([*headers.split(), "options"], lines)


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
    cutoffs: Sequence[int],
    baseline: Row | None = None,
) -> Table:
    """Returns a table of the rows' metrics, or of their differences from `baseline` if given."""
    headers = [f"{metric}@{' / '.join(map(str, cutoffs))}" for metric in metrics]
    columns = [[f"{metric}@{k}" for k in cutoffs] for metric in metrics]
    cells = [
        [
            row.label(),
            row.scoring,
            *(" / ".join(_format_cell(row, key, baseline) for key in keys) for keys in columns),
        ]
        for row in rows
    ]
    return Table(title, ["Model", "Scoring", *headers], cells)


def _format_cell(row: Row, metric: str, baseline: Row | None) -> str:
    estimate = row.difference(baseline, metric) if baseline else row.estimate(metric)
    if math.isnan(estimate.value):
        return "-"
    return f"{estimate.value:{'+' if baseline else ''}.1f}±{estimate.margin:.1f}"


def _tabulate(table: Table, style: str, escape: Callable[[str], str]) -> str:
    headers = table.headers
    if table.groups and style != "latex_raw":  # Only LaTeX has headings that span columns.
        headers = [" ".join(names).strip() for names in zip(table.groups, headers, strict=True)]
    cells = [[escape(one_line(cell)) for cell in line] for line in [headers, *table.cells]]
    alignment = ["left"] * table.num_names + ["right"] * (len(headers) - table.num_names)
    return tabulate(cells[1:], cells[0], style, disable_numparse=True, colalign=alignment)


def _markdown(text: str) -> str:
    """Escapes text so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", one_line(text))


def _latex(text: str) -> str:
    """Escapes text so that LaTeX shows it as it is."""
    return "".join(_LATEX.get(character, character) for character in one_line(text))
