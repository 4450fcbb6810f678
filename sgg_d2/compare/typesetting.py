"""Writes tables as plain text, Markdown and LaTeX. `table_pdf` sets them as PDF."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from tabulate import tabulate

from sgg_d2.compare.tables import Table
from sgg_d2.visualization.content import one_line

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\^{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {special: f"\\{special}" for special in "&%$#_{}"}
_LATEX |= {"†": r"$^\dagger$", "‡": r"$^\ddagger$"}


def to_text(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Returns the tables as aligned plain text, followed by the notes."""
    parts = []
    for table in tables:
        body = _tabulate(table, "simple", str, "*{}")
        parts.append(f"{one_line(table.title)}\n{body}\n{table.explained('*')}".rstrip())
    return "\n\n".join([*parts, "\n".join(map(one_line, notes))]) + "\n"


def to_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Returns the tables as Markdown, each under a heading, followed by the notes."""
    parts = []
    for table in tables:
        body = _tabulate(table, "pipe", _markdown, "**{}**")
        parts += [f"## {_markdown(table.title)}", body, _markdown(table.explained("Bold"))]
    return "\n\n".join(filter(None, [*parts, *map(_markdown, notes)])) + "\n"


def to_latex(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Returns the tables as LaTeX for the booktabs package, with the notes as comments."""
    parts = [f"% {one_line(note)}" for note in ["Needs \\usepackage{booktabs}.", *notes]]
    for table in tables:
        tabular = _tabulate(table, "latex_raw", _latex, "\\textbf{{{}}}", "{{\\tiny{}}}")
        top, head, body, end = tabular.split("\\hline")
        caption = f"{table.title}. {table.explained('Bold')}"
        head = _latex_groups(table.groups) + head
        parts += [
            "\n\\begin{table*}\n\\centering\\scriptsize\\setlength{\\tabcolsep}{2.5pt}",
            f"\\caption{{{_latex(caption)}}}",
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


def split_figure(cell: str) -> tuple[str, str]:
    """Splits the text of a `Cell` into its figure, and its ± and mark."""
    figure = re.split("[±†‡]", cell)[0]
    return figure, cell.removeprefix(figure)


def _tabulate(
    table: Table, style: str, escape: Callable[[str], str], bold: str, small: str = "{}"
) -> str:
    """Lays a table out. `bold` and `small` are the templates of a best figure and of a ±."""

    def written(row: int, column: int, cell: str) -> str:
        if column < table.num_names:
            return escape(one_line(cell))
        figure, tail = map(escape, split_figure(cell))
        figure = bold.format(figure) if (row, column) in table.best else figure
        return figure + (tail and small.format(tail))

    headers = table.headers
    if table.groups and style != "latex_raw":  # Only LaTeX has headings that span columns.
        headers = [" ".join(names).strip() for names in zip(table.groups, headers, strict=True)]
    headers = [escape(one_line(header)) for header in headers]
    cells = [[written(row, *x) for x in enumerate(line)] for row, line in enumerate(table.cells)]
    alignment = ["left"] * table.num_names + ["right"] * (len(headers) - table.num_names)
    return tabulate(cells, headers, style, disable_numparse=True, colalign=alignment)


def _markdown(text: str) -> str:
    """Escapes text so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", one_line(text))


def _latex(text: str) -> str:
    """Escapes text so that LaTeX shows it as it is."""
    return "".join(_LATEX.get(character, character) for character in one_line(text))
