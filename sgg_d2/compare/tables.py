"""The figures of each model under each scoring, as tables in the layout of the DLFE paper."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from sgg_d2.compare.runs import Run
from sgg_d2.errors import unknown_name
from sgg_d2.evaluation.bootstrap import draw_resamples, standard_error
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.export.writers import escape_formula
from sgg_d2.visualization.content import one_line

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


GROUPS = ("head", "middle", "tail")
_METRICS = [
    *(f"{prefix}{name}" for prefix in ("", "ng-") for name in ("R", "mR", "F", "zR")),
    *(f"{group}-{prefix}mR" for prefix in ("", "ng-") for group in GROUPS),
]
_TASK_NAMES = {"predcls": "PredCls", "sgcls": "SGCls", "sgdet": "SGDet"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\^{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {special: f"\\{special}" for special in "&%$#_{}"}


@dataclass(frozen=True)
class Layout:
    """The columns of the main tables. `baseline` is MODEL or MODEL,SCORING; None the first row."""

    metrics: Sequence[str] = ("R", "mR", "ng-mR", "F")
    cutoffs: Sequence[int] = CUTOFFS
    baseline: str | None = None

    def __post_init__(self) -> None:
        for metric in self.metrics:
            if metric not in _METRICS:
                raise unknown_name("metric", metric, _METRICS)
        for cutoff in self.cutoffs:
            if cutoff not in CUTOFFS:
                raise unknown_name("cutoff", str(cutoff), map(str, CUTOFFS))

    def baseline_among(self, rows: Sequence[Row]) -> Row:
        """Of one task. If it has no such row, its first."""
        return next((row for row in rows if self.is_baseline(row)), rows[0])

    def is_baseline(self, row: Row) -> bool:
        return row.title.replace(", ", ",") == str(self.baseline).replace(", ", ",")


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    cells: list[list[str]]


def make_tables(rows: Sequence[Row], layout: Layout) -> list[Table]:
    tables = []
    for task, of_task in by_task(rows).items():
        name, baseline = task_name(task), layout.baseline_among(of_task)
        tables.append(_table(name, of_task, layout.metrics, layout.cutoffs, _value))
        if others := [row for row in of_task if row is not baseline]:

            def difference(row: Row, metric: str, baseline: Row = baseline) -> str:
                return _format(row.difference(baseline, metric), "+")

            title = f"{name}: paired differences from {baseline.title}"
            tables.append(_table(title, others, layout.metrics, layout.cutoffs, difference))
        if any("head-mR@50" in row.figures for row in of_task):
            groups = [f"{group}-ng-mR" for group in GROUPS]
            title = f"{name}: by how common the predicates are"
            tables.append(_table(title, of_task, groups, layout.cutoffs, _value))
    return tables


def by_task(rows: Sequence[Row]) -> dict[str, list[Row]]:
    grouped = {task: [row for row in rows if row.task == task] for task in _TASK_NAMES}
    return {task: of_task for task, of_task in grouped.items() if of_task}


def task_name(task: str) -> str:
    return _TASK_NAMES[task]


def to_text(tables: Sequence[Table], notes: Sequence[str]) -> str:
    parts = [f"{one_line(table.title)}\n{_tabulate(table, 'simple', str)}" for table in tables]
    return "\n\n".join([*parts, "\n".join(map(one_line, notes))]) + "\n"


def to_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    parts = [f"## {_markdown(x.title)}\n\n{_tabulate(x, 'pipe', _markdown)}" for x in tables]
    return "\n\n".join([*parts, *map(_markdown, notes)]) + "\n"


def to_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    parts = [f"% {one_line(note)}" for note in ["Needs \\usepackage{booktabs}.", *notes]]
    for table in tables:
        top, head, body, end = _tabulate(table, "latex_raw", _latex).split("\\hline")
        parts += [
            "\n\\begin{table*}\n\\centering\\scriptsize",
            f"\\caption{{{_latex(table.title)}}}",
            f"{top}\\toprule{head}\\midrule{body}\\bottomrule{end}\n\\end{{table*}}",
        ]
    return "\n".join(parts) + "\n"


def to_csv(rows: Sequence[Row], layout: Layout) -> str:
    """A line for every figure of every row, whatever the layout's columns."""
    lines: list[Sequence[object]] = []
    for of_task in by_task(rows).values():
        baseline = layout.baseline_among(of_task)
        for row in of_task:
            for metric in row.figures:
                own, gap = row.estimate(metric), row.difference(baseline, metric)
                numbers = own.value, own.margin, row.spread(metric), gap.value, gap.margin
                lines.append([row.task, row.model, row.scoring, row.num_runs, metric, *numbers])
    headers = "task model scoring runs metric value margin run_std difference difference_margin"
    return as_csv(headers.split(), lines)


def as_csv(headers: Sequence[str], lines: Sequence[Sequence[object]]) -> str:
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
    describe: Callable[[Row, str], str],
) -> Table:
    headers = [f"{metric}@{' / '.join(map(str, cutoffs))}" for metric in metrics]
    cells = [
        [
            row.model + f" ({row.num_runs} runs)" * (row.num_runs > 1),
            row.scoring,
            *(" / ".join(describe(row, f"{metric}@{k}") for k in cutoffs) for metric in metrics),
        ]
        for row in rows
    ]
    return Table(title, ["Model", "Scoring", *headers], cells)


def _value(row: Row, metric: str) -> str:
    return _format(row.estimate(metric))


def _format(estimate: Estimate, sign: str = "") -> str:
    if math.isnan(estimate.value):
        return "-"
    return f"{estimate.value:{sign}.1f}±{estimate.margin:.1f}"


def _tabulate(table: Table, style: str, escape: Callable[[str], str]) -> str:
    cells = [[escape(one_line(cell)) for cell in line] for line in [table.headers, *table.cells]]
    alignment = ["left"] * 2 + ["right"] * (len(table.headers) - 2)
    return tabulate(cells[1:], cells[0], style, disable_numparse=True, colalign=alignment)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", one_line(text))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in one_line(text))
