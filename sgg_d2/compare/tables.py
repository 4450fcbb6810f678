"""Rows as tables in the layout of the DLFE paper: a column for each metric, with all cutoffs."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from sgg_d2.compare.rows import Estimate, Row
from sgg_d2.errors import unknown_name
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.export.table import inert
from sgg_d2.visualization.naming import one_line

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
        return inert(value)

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
