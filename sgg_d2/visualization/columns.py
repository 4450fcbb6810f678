"""Arranging linked cells in columns, with few crossings and no overlaps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from random import Random

from sgg_d2.visualization.canvas import Rectangle

ROW_GAP = 9
MIN_COLUMN_GAP = 30
_ATTEMPTS = 12


@dataclass(eq=False)
class Cell:
    """Reserved space around the point x, y. It is linked only to cells of adjacent columns."""

    column: int
    width: float
    height: float
    x: float = 0
    y: float = 0
    before: list["Cell"] = field(default_factory=list, repr=False)
    after: list["Cell"] = field(default_factory=list, repr=False)
    column_width: float = 0

    @property
    def area(self) -> Rectangle:
        across, down = self.width / 2, self.height / 2
        return Rectangle(self.x - across, self.y - down, self.x + across, self.y + down)

    def link(self, other: "Cell") -> None:
        left, right = sorted((self, other), key=lambda cell: cell.column)
        left.after.append(right)
        right.before.append(left)


Column = list[Cell]


def arrange(cells: Sequence[Cell]) -> tuple[float, float]:
    """Places the cells right of and below the origin. Returns the width and height they take."""
    numbers = sorted({cell.column for cell in cells})
    columns = [[cell for cell in cells if cell.column == number] for number in numbers]
    columns = _untangle(columns)
    _straighten(columns)
    top = min(cell.area.top for cell in cells)
    for cell in cells:
        cell.y -= top
    return _spread_columns(columns), max(cell.area.bottom for cell in cells)


def _untangle(columns: list[Column]) -> list[Column]:
    """The order with the fewest crossings that the barycenter heuristic finds in a few tries."""
    random = Random(0)
    attempts = []
    for _ in range(_ATTEMPTS):
        for _ in range(3):
            _sort_by_neighbors(columns)
        crossings = sum(map(_count_crossings, columns))
        if not crossings:
            return columns
        attempts.append((crossings, columns))
        columns = [random.sample(column, len(column)) for column in columns]
    return min(attempts, key=lambda attempt: attempt[0])[1]


def _sort_by_neighbors(columns: list[Column]) -> None:
    _stack_all(columns)
    for column in columns[1:]:
        _sort_column(column, [cell.before for cell in column])
    for column in reversed(columns[:-1]):
        _sort_column(column, [cell.after for cell in column])


def _sort_column(column: Column, neighbors: list[list[Cell]]) -> None:
    for cell, others in zip(column, neighbors, strict=True):
        cell.y = _mean_y(others or [cell])
    column.sort(key=lambda cell: cell.y)
    _separate(column)


def _count_crossings(column: Column) -> int:
    links = [(cell.y, other.y) for cell in column for other in cell.after]
    return sum((a[0] - b[0]) * (a[1] - b[1]) < 0 for a, b in combinations(links, 2))


def _straighten(columns: list[Column]) -> None:
    """Brings linked cells as level as their order allows."""
    _stack_all(columns)
    for column in [*columns, *reversed(columns)] * 8:
        for cell in column:
            cell.y = _mean_y(cell.before + cell.after or [cell])
        _separate(column)


def _stack_all(columns: list[Column]) -> None:
    for column in columns:
        for cell in column:
            cell.y = 0
        _separate(column)


def _separate(column: Column) -> None:
    """Moves cells as little as possible until they are in order and apart (isotonic regression)."""
    offsets = [0.0]
    for upper, lower in pairwise(column):
        offsets.append(offsets[-1] + (upper.height + lower.height) / 2 + ROW_GAP)
    # Each block is a run of touching cells: where its stack would start, and how many they are.
    blocks: list[tuple[float, int]] = []
    for cell, offset in zip(column, offsets, strict=True):
        start, count = cell.y - offset, 1
        while blocks and blocks[-1][0] > start:
            other_start, other_count = blocks.pop()
            start = (start * count + other_start * other_count) / (count + other_count)
            count += other_count
        blocks.append((start, count))
    starts = [start for start, count in blocks for _ in range(count)]
    for cell, start, offset in zip(column, starts, offsets, strict=True):
        cell.y = start + offset


def _spread_columns(columns: list[Column]) -> float:
    left = right = 0.0
    for column in columns:
        width = max(cell.width for cell in column)
        for cell in column:
            cell.x, cell.column_width = left + width / 2, width
        right = left + width
        # Steep links need a wider gap to stay apart.
        climb = max((abs(cell.y - other.y) for cell in column for other in cell.after), default=0)
        left = right + MIN_COLUMN_GAP + climb / 5
    return right


def _mean_y(cells: list[Cell]) -> float:
    return sum(cell.y for cell in cells) / len(cells)
