"""Places the nodes, arrows and labels of a diagram in columns, with few crossings.

Nodes take the even columns and labels the odd ones. An arrow reserves a cell in every column that
it passes, so it never runs through a node or through another arrow's label.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from random import Random

from sgg_d2.visualization.canvas import LINE_HEIGHT, Rectangle, text_width
from sgg_d2.visualization.content import Arrow, Node

NODE_HEIGHT = 28
PORT_SPACING = 10
MARGIN = 20
PART_GAP = (36, 14)
COMFORTABLE_HEIGHT = 700
ROW_GAP = 9
MIN_COLUMN_GAP = 30
_ATTEMPTS = 12


@dataclass(eq=False)
class Cell:
    """The space that a node, a label or a passing arrow takes in one column.

    Attributes:
        column: the column's number, which grows to the right.
        width, height: the size of the space.
        x, y: its center, which `arrange` sets.
        before, after: the cells that it is linked to, in the next column to the left and right.
        column_width: the width of the column's widest cell, which `arrange` sets.
    """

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
        """Records that an arrow runs between this cell and `other`, in an adjacent column."""
        left, right = sorted((self, other), key=lambda cell: cell.column)
        left.after.append(right)
        right.before.append(left)


Column = list[Cell]


@dataclass(frozen=True)
class Route:
    """The cells that an arrow passes, from the node at its tail to the node at its head."""

    arrow: Arrow
    cells: list[Cell]

    @property
    def label(self) -> Cell:
        return self.cells[1]


@dataclass(frozen=True)
class Layout:
    """A diagram whose cells have been placed.

    Attributes:
        nodes: the cell of each object, by its position in the graph.
        routes: the way of each arrow.
        width, height: the size of the diagram in pixels.
    """

    nodes: dict[int, Cell]
    routes: list[Route]
    width: float
    height: float

    @property
    def cells(self) -> list[Cell]:
        return _all_cells(self.nodes, self.routes)


def lay_out(nodes: Mapping[int, Node], arrows: Sequence[Arrow]) -> Layout:
    """Lays out each connected part of a graph, and packs the parts into one diagram.

    Args:
        nodes: the objects, by their position in the graph.
        arrows: the relations, whose ends are keys of `nodes`.
    """
    parts = [
        _lay_out_part({key: nodes[key] for key in keys}, [x for x in arrows if x.tail in keys])
        for keys in _connected_parts(list(nodes), arrows)
    ]
    return _pack(sorted(parts, key=lambda part: -len(part.routes)))


def _connected_parts(keys: list[int], arrows: Sequence[Arrow]) -> Iterator[list[int]]:
    """Yields the nodes of each connected part, breadth first from the node with most arrows."""
    degrees = Counter(end for arrow in arrows for end in (arrow.tail, arrow.head))
    remaining = sorted(keys, key=lambda key: -degrees[key])
    pairs = {frozenset((arrow.tail, arrow.head)) for arrow in arrows}
    while remaining:
        part = [remaining.pop(0)]
        for key in part:
            part.extend(other for other in remaining if frozenset((key, other)) in pairs)
            remaining = [other for other in remaining if other not in part]
        yield part


def _lay_out_part(nodes: Mapping[int, Node], arrows: Sequence[Arrow]) -> Layout:
    ranks: dict[int, int] = {}
    for key in nodes:
        ranks[key] = _choose_rank(key, ranks, arrows)
    cells = {
        key: Cell(2 * ranks[key], text_width(node.name) + 20, NODE_HEIGHT)
        for key, node in nodes.items()
    }
    routes = [_route(arrow, cells[arrow.tail], cells[arrow.head]) for arrow in arrows]
    for cell in cells.values():
        ports = max(len(cell.before), len(cell.after))
        cell.height = max(cell.height, (ports + 0.5) * PORT_SPACING)
    return Layout(cells, routes, *arrange(_all_cells(cells, routes)))


def _choose_rank(key: int, ranks: Mapping[int, int], arrows: Sequence[Arrow]) -> int:
    """Returns the column of nodes that suits `key` best, given the nodes that have one."""
    if not ranks:
        return 0
    sources = [ranks[arrow.tail] for arrow in arrows if arrow.head == key and arrow.tail in ranks]
    targets = [ranks[arrow.head] for arrow in arrows if arrow.tail == key and arrow.head in ranks]
    sizes = Counter(ranks.values())

    def cost(rank: int) -> float:
        spans = [rank - other for other in sources] + [other - rank for other in targets]
        if 0 in spans:
            return math.inf
        leftward_arrows = sum(span < 0 for span in spans)
        is_too_wide = rank not in sizes and len(sizes) >= 3
        return sum(map(abs, spans)) + 0.4 * leftward_arrows + 0.08 * sizes[rank] + 3 * is_too_wide

    return min(range(min(sizes) - 1, max(sizes) + 2), key=cost)


def _route(arrow: Arrow, tail: Cell, head: Cell) -> Route:
    """Reserves the cells of an arrow: one for its label, and one in each further column."""
    step = 1 if head.column >= tail.column else -1
    width = max(map(text_width, arrow.lines)) + 12
    label = Cell(tail.column + step, width, len(arrow.lines) * LINE_HEIGHT + 4)
    passed = [] if head is tail else range(label.column + step, head.column, step)
    cells = [tail, label, *(Cell(column, 0, 0) for column in passed), head]
    for one, other in pairwise(cells):
        one.link(other)
    return Route(arrow, cells)


def _all_cells(nodes: Mapping[int, Cell], routes: Sequence[Route]) -> list[Cell]:
    return [*nodes.values(), *(cell for route in routes for cell in route.cells[1:-1])]


def _pack(parts: list[Layout]) -> Layout:
    """Joins the parts in stacks that stand side by side."""
    right = bottom = left = float(MARGIN)
    for stack in _split_into_stacks(parts):
        width, top = max(part.width for part in stack), float(MARGIN)
        for part in stack:
            for cell in part.cells:
                cell.x += left + (width - part.width) / 2
                cell.y += top
            bottom = max(bottom, top + part.height)
            top += part.height + PART_GAP[1]
        right = left + width
        left = right + PART_GAP[0]
    nodes = {key: cell for part in parts for key, cell in part.nodes.items()}
    routes = [route for part in parts for route in part.routes]
    return Layout(nodes, routes, right + MARGIN, bottom + MARGIN)


def _split_into_stacks(parts: list[Layout]) -> list[list[Layout]]:
    """Splits the parts into stacks of similar height, around COMFORTABLE_HEIGHT at most."""
    heights = [part.height + PART_GAP[1] for part in parts]
    count = math.ceil(sum(heights) / COMFORTABLE_HEIGHT)
    stacks: list[list[Layout]] = []
    filled = math.inf
    for part, height in zip(parts, heights, strict=True):
        if filled >= sum(heights) / count:
            stacks.append([])
            filled = 0
        stacks[-1].append(part)
        filled += height
    return stacks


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
    """Returns the order with the fewest crossings that a few barycenter sweeps find."""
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
    """Sets the x of every cell, and returns the width of all columns."""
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
