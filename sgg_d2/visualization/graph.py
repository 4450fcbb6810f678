"""Draws the diagram of a scene graph, with objects as nodes and relations as arrows."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from PIL import Image

from sgg_d2.visualization.canvas import GRAY, INK, PAPER, Canvas, Point
from sgg_d2.visualization.content import Arrow, Node
from sgg_d2.visualization.layout import PORT_SPACING, Cell, Route, lay_out

LABEL_FILL = "#eef0f4"
HEAD_LENGTH = 9
HEAD_WIDTH = 8

# The height at which each arrow meets the nodes at its tail (0) and its head (-1).
_Ports = dict[tuple[Arrow, int], float]


def draw_graph(nodes: Mapping[int, Node], arrows: Sequence[Arrow]) -> Image.Image:
    """Returns an image of the diagram, as large as its layout needs.

    Args:
        nodes: the objects, by their position in the graph.
        arrows: the relations, whose ends are keys of `nodes`.
    """
    layout = lay_out(nodes, arrows)
    canvas = Canvas(math.ceil(layout.width), math.ceil(layout.height))
    ports = _assign_ports(layout.routes)
    for route in layout.routes:
        color = GRAY if route.arrow.is_mutual else nodes[route.arrow.tail].color
        _draw_arrow(canvas, _trace(route, ports), color, route.arrow.is_mutual)
        canvas.plate(route.label.area, route.arrow.lines, LABEL_FILL, INK)
    for key, cell in layout.nodes.items():
        canvas.plate(cell.area, [nodes[key].name], nodes[key].color, PAPER)
    return canvas.finish()


def _assign_ports(routes: Sequence[Route]) -> _Ports:
    """Spreads the arrows along each side of a node, so that each arrowhead stands alone."""
    sides = defaultdict(list)
    for route in routes:
        for end, neighbor in ((0, route.cells[1]), (-1, route.cells[-2])):
            sides[route.cells[end], neighbor.column].append((neighbor.y, (route.arrow, end)))
    ports = {}
    for (node, _), ends in sides.items():
        for number, (_, key) in enumerate(sorted(ends, key=lambda end: end[0])):
            ports[key] = node.y + (number - (len(ends) - 1) / 2) * PORT_SPACING
    return ports


def _trace(route: Route, ports: _Ports) -> list[Point]:
    """Returns the line of an arrow, which is level within the columns and curved between them."""
    cells = route.cells
    levels = [cell.y for cell in cells]
    levels[0], levels[-1] = ports[route.arrow, 0], ports[route.arrow, -1]
    steps = list(pairwise(levels))
    if cells[0] is cells[-1]:
        # A loop comes back from its label beside the line that went there.
        half = PORT_SPACING / 2
        steps = [(levels[0], levels[1] - half), (levels[1] + half, levels[2])]
    points = [(_edge(cells[0], cells[1], cells[0].width), levels[0])]
    for (one, other), (start, end) in zip(pairwise(cells), steps, strict=True):
        leave = _edge(one, other, _level_width(one))
        enter = _edge(other, one, _level_width(other))
        points += [(one.x, start)] if one is route.label else []
        points += _curve((leave, start), (enter, end))
        points += [(other.x, end)] if other is route.label else []
    return [*points, (_edge(cells[-1], cells[-2], cells[-1].width), levels[-1])]


def _level_width(cell: Cell) -> float:
    """Returns how long lines stay level at a cell. Node (even) columns add room for arrowheads."""
    return cell.column_width + (0 if cell.column % 2 else 2 * HEAD_LENGTH)


def _edge(cell: Cell, toward: Cell, width: float) -> float:
    return cell.x + math.copysign(width / 2, toward.x - cell.x)


def _curve(start: Point, end: Point, segments: int = 16) -> list[Point]:
    """Returns the points of a cubic Bézier curve that is level at both ends."""
    (x, y), across, down = start, end[0] - start[0], end[1] - start[1]
    return [
        (x + across * (1.5 * t - 1.5 * t**2 + t**3), y + down * (3 * t**2 - 2 * t**3))
        for t in (step / segments for step in range(segments + 1))
    ]


def _draw_arrow(canvas: Canvas, points: list[Point], color: str, is_mutual: bool) -> None:
    canvas.line(points, color, 1.5)
    _draw_head(canvas, points[-1], points[-2], color)
    if is_mutual:
        _draw_head(canvas, points[0], points[1], color)


def _draw_head(canvas: Canvas, tip: Point, origin: Point, color: str) -> None:
    x, y = tip
    base = x + math.copysign(HEAD_LENGTH, origin[0] - x)
    canvas.polygon([tip, (base, y - HEAD_WIDTH / 2), (base, y + HEAD_WIDTH / 2)], color)
