"""Sets tables as PDF in the style of booktabs, for those who have no LaTeX at hand."""

import textwrap
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

from sgg_d2.compare.tables import Table
from sgg_d2.compare.typesetting import split_figure
from sgg_d2.visualization.canvas import font_for
from sgg_d2.visualization.charts import new_figure, to_pdf
from sgg_d2.visualization.content import one_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Lengths are in points.
_SIZE, _SMALL_SIZE, _LINE, _GAP, _MARGIN, _MIN_WIDTH = 9, 7, 14, 12, 18, 360
_BOLD_WIDTH = 1.12  # Of a bold digit against a regular one.
_NOTE_CHARACTER = 0.56 * _SMALL_SIZE


def tables_to_pdf(tables: Sequence[Table], notes: Sequence[str]) -> bytes:
    """Returns a PDF with a page for each table, as large as that. The notes are under the first."""
    pages = (_Page(table, () if at else notes).draw() for at, table in enumerate(tables))
    return to_pdf(pages)


def _width(text: str, size: int = _SIZE) -> float:
    return font_for(text, 10 * size).getlength(text) / 10


class _Page:
    """One table. In a column of numbers, the figures end where their smaller ± begins."""

    def __init__(self, table: Table, notes: Sequence[str]) -> None:
        self._table, self._title = table, one_line(table.title)
        self._cells = [list(map(one_line, line)) for line in table.cells]
        widths, self._tails = zip(*map(self._measure, range(len(table.headers))), strict=True)
        self._starts = list(accumulate((width + _GAP for width in widths), initial=0.0))
        self._width = max(self._starts[-1] - _GAP, _width(self._title), _MIN_WIDTH)
        length = int(self._width / _NOTE_CHARACTER)
        paragraphs = map(one_line, [table.explained("Bold"), *notes])
        self._notes = [line for text in paragraphs for line in textwrap.wrap(text, length)]

    def draw(self) -> "Figure":
        """Returns the page as a figure."""
        table = self._table
        header_line = 2.3 + bool(table.groups)
        last_line = header_line + 0.3 + len(self._cells)
        height = _LINE * (last_line + 0.75 * len(self._notes) + 0.6)
        figure = new_figure((self._width + 2 * _MARGIN) / 72, (height + 2 * _MARGIN) / 72)
        figure.set_layout_engine("none")
        self._axes = figure.add_axes((0, 0, 1, 1))
        self._axes.set(xlim=(-_MARGIN, self._width + _MARGIN), ylim=(height + _MARGIN, -_MARGIN))
        self._axes.set_axis_off()

        self._write(0, 0.7, self._title)
        self._draw_groups(header_line - 1.1)
        for column, header in enumerate(table.headers):
            if column < table.num_names:
                self._write(self._starts[column], header_line, header)
            else:
                self._write(self._middle(column, column + 1), header_line, header, ha="center")
        for row, line in enumerate(self._cells):
            for column, cell in enumerate(line):
                self._draw_cell(column, header_line + 1.3 + row, cell, (row, column) in table.best)
        for place, thickness in ((1.3, 0.9), (header_line + 0.4, 0.5), (last_line + 0.45, 0.9)):
            self._rule(0, len(table.headers), place, thickness)
        for number, note in enumerate(self._notes):
            self._write(0, last_line + 1.4 + 0.75 * number, note, _SMALL_SIZE)
        return figure

    def _measure(self, column: int) -> tuple[float, float]:
        """Returns a column's width, and how much of that lies to the right of its figures."""
        header, cells = _width(self._table.headers[column]), [x[column] for x in self._cells]
        if column < self._table.num_names:
            return max(header, *map(_width, cells)), 0
        figures, tails = zip(*map(split_figure, cells), strict=True)
        tail = max(_width(text, _SMALL_SIZE) for text in tails)
        whole, groups = _BOLD_WIDTH * max(map(_width, figures)) + tail, self._table.groups
        group = _width(groups[column]) / groups.count(groups[column]) if groups else 0
        width = max(header, whole, group)
        return width, tail + (width - whole) / 2

    def _draw_groups(self, line: float) -> None:
        end = 0
        for name, columns in groupby(self._table.groups):
            start, end = end, end + len(list(columns))
            if name:
                self._write(self._middle(start, end), line, name, ha="center")
                self._rule(start, end, line + 0.3, 0.3)

    def _draw_cell(self, column: int, line: float, cell: str, is_best: bool) -> None:
        if column < self._table.num_names:
            self._write(self._starts[column], line, cell)
        else:
            x, (figure, tail) = self._end(column + 1) - self._tails[column], split_figure(cell)
            self._write(x, line, figure, ha="right", weight="bold" if is_best else "normal")
            self._write(x, line, tail, _SMALL_SIZE)

    def _end(self, num_columns: int) -> float:
        return self._starts[num_columns] - _GAP

    def _middle(self, start: int, end: int) -> float:
        return (self._starts[start] + self._end(end)) / 2

    def _write(self, x: float, line: float, text: str, size: int = _SIZE, **style: str) -> None:
        self._axes.text(x, _LINE * line, text, {"size": size, "family": "DejaVu Sans", **style})

    def _rule(self, start: int, end: int, line: float, thickness: float) -> None:
        self._axes.hlines(_LINE * line, self._starts[start], self._end(end), "k", lw=thickness)
