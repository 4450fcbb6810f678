"""Turns the shapes that annotation tools draw into the upright boxes that enclose them."""

import math
from collections.abc import Iterable

from sgg_d2.data.formats.scene import Box
from sgg_d2.errors import InputError
from sgg_d2.utils import checks

Point = tuple[float, float]


def enclosing_box(points: Iterable[Point]) -> Box:
    """Returns the corners of the smallest upright box around some points, each an x and a y."""
    listed = list(points)
    if not listed:
        raise InputError("the shape has no points")
    xs, ys = zip(*listed, strict=True)
    return checks.as_box((min(xs), min(ys), max(xs), max(ys)), "the shape's box")


def turned_box(box: Box, degrees: float, pivot: Point | None = None) -> Box:
    """Returns the upright box around a turned one.

    Args:
        box: the corners before turning, in pixels.
        degrees: the angle, clockwise as the image is seen.
        pivot: the point that the box is turned about. The default is its centre.
    """
    x1, y1, x2, y2 = box
    px, py = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - px, y - py) for x in (x1, x2) for y in (y1, y2)]
    # Rounding keeps a quarter turn from giving 179.99999999999997.
    return enclosing_box(
        (round(px + dx * cos - dy * sin, 6), round(py + dx * sin + dy * cos, 6))
        for dx, dy in offsets
    )
