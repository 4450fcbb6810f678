"""Where the nodes, the arrows and their labels go.

Nodes take the even columns and labels the odd ones. An arrow reserves a cell in every column that
it passes, so it never runs through a node or through another arrow's label.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sgg_d2.visualization.canvas import LINE_HEIGHT, text_width
from sgg_d2.visualization.columns import Cell, arrange
from sgg_d2.visualization.content import Arrow, Node

NODE_HEIGHT = 28
PORT_SPACING = 10
MARGIN = 20
PART_GAP = (36, 14)
COMFORTABLE_HEIGHT = 700


@dataclass(frozen=True)
class Route:
    """The cells of an arrow, from the node at its tail to the node at its head."""

    arrow: Arrow
    cells: list[Cell]

    @property
    def label(self) -> Cell:
        return self.cells[1]


@dataclass(frozen=True)
class Layout:
    nodes: dict[int, Cell]
    routes: list[Route]
    width: float
    height: float

    @property
    def cells(self) -> list[Cell]:
        return _all_cells(self.nodes, self.routes)


def lay_out(nodes: Mapping[int, Node], arrows: Sequence[Arrow]) -> Layout:
    parts = [
        _lay_out_part(
            {key: nodes[key] for key in keys}, [each for each in arrows if each.tail in keys]
        )
        for keys in _connected_parts(list(nodes), arrows)
    ]
    return _pack(sorted(parts, key=lambda part: -len(part.routes)))


def _connected_parts(keys: list[int], arrows: Sequence[Arrow]) -> Iterator[list[int]]:
    """The nodes of each part, breadth first from its busiest node."""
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
    """The column of nodes that suits `key` best, given the nodes that have one."""
    if not ranks:
        return 0
    sources = [ranks[each.tail] for each in arrows if each.head == key and each.tail in ranks]
    targets = [ranks[each.head] for each in arrows if each.tail == key and each.head in ranks]
    crowds = Counter(ranks.values())

    def cost(rank: int) -> float:
        spans = [rank - other for other in sources] + [other - rank for other in targets]
        if 0 in spans:
            return math.inf
        leftward_arrows = sum(span < 0 for span in spans)
        is_too_wide = rank not in crowds and len(crowds) >= 3
        return sum(map(abs, spans)) + 0.4 * leftward_arrows + 0.08 * crowds[rank] + 3 * is_too_wide

    return min(range(min(crowds) - 1, max(crowds) + 2), key=cost)


def _route(arrow: Arrow, tail: Cell, head: Cell) -> Route:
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
