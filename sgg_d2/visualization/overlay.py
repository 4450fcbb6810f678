"""Draws a photograph with its boxes, and places a name tag at each box."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from sgg_d2.visualization.canvas import (
    LINE_HEIGHT,
    PAPER,
    Canvas,
    Point,
    Rectangle,
    text_width,
    with_score,
)
from sgg_d2.visualization.content import Node

PHOTO_SIZE = (720, 620)
# A thin strip of a photograph still needs room for its tags.
MIN_PANEL_SIDE = 280
MARGIN = 20
TAG_HEIGHT = LINE_HEIGHT + 2


def draw_overlay(image: np.ndarray, nodes: Sequence[Node]) -> Image.Image:
    """Returns an (H, W, 3) uint8 RGB image, scaled to fit PHOTO_SIZE, with the nodes' boxes."""
    photo = _scale_for_display(Image.fromarray(image))
    width, height = (max(side, MIN_PANEL_SIDE) + 2 * MARGIN for side in photo.size)
    left, top = (width - photo.width) // 2, (height - photo.height) // 2
    canvas = Canvas(width, height)
    canvas.paste(photo, left, top)

    photo_area = Rectangle(left, top, left + photo.width, top + photo.height)
    boxes = [project_box(node.box, image, photo_area) for node in nodes]
    for node, box in zip(nodes, boxes, strict=True):
        # The white edge keeps a box visible on a background of its own color.
        canvas.frame(box, PAPER, 4)
        canvas.frame(box, node.color, 3)
    _draw_tags(canvas, nodes, boxes, (width, height))
    return canvas.finish()


def place_tags(
    boxes: Sequence[Rectangle], widths: Sequence[float], panel_size: tuple[int, int]
) -> list[Rectangle]:
    """Places each box's tag at the closest spot where it covers no other, or else covers least.

    Args:
        boxes: the boxes, in the order in which their tags are placed.
        widths: the width of each box's tag.
        panel_size: the width and height of the area that tags must stay in.
    """
    tags: list[Rectangle] = []
    for box, width in zip(boxes, widths, strict=True):
        covered = {}
        for corner in _tag_corners(box, width):
            candidate = _tag_within(panel_size, corner, width)
            covered[candidate] = sum(candidate.overlap(tag) for tag in tags)
            if not covered[candidate]:
                break
        tags.append(min(covered, key=covered.__getitem__))
    return tags


def _scale_for_display(photo: Image.Image) -> Image.Image:
    scale = min(PHOTO_SIZE[0] / photo.width, PHOTO_SIZE[1] / photo.height)
    width, height = (max(1, round(side * scale)) for side in photo.size)
    return photo.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)


def project_box(box: Sequence[float], image: np.ndarray, area: Rectangle) -> Rectangle:
    """Returns where a box of `image` lies when the image is stretched to fill `area`.

    The box is x1, y1, x2, y2 in pixels. What sticks out of the image is cut off.
    """
    height, width = image.shape[:2]
    fractions = np.nan_to_num(np.reshape(box, (2, 2)) / (width, height)).clip(0, 1)
    start, end = np.reshape(area, (2, 2))
    return Rectangle(*(start + np.sort(fractions, axis=0) * (end - start)).ravel().tolist())


def _draw_tags(
    canvas: Canvas, nodes: Sequence[Node], boxes: Sequence[Rectangle], panel_size: tuple[int, int]
) -> None:
    texts = [with_score(node.name, node.score) for node in nodes]
    tags = place_tags(boxes, [text_width(text) + 8 for text in texts], panel_size)
    for node, box, tag in zip(nodes, boxes, tags, strict=True):
        # A tag that was pushed away is tied to its box. Otherwise it hides this line.
        canvas.line([tag.center, _closest_point(box, tag.center)], node.color, 1.5)
    for node, text, tag in zip(nodes, texts, tags, strict=True):
        canvas.plate(tag, [text], node.color, PAPER)


def _tag_corners(box: Rectangle, width: float) -> Iterator[Point]:
    """Yields top left corners for a tag, from the best place to the worst."""
    for rows_away in range(12):
        distance = rows_away * (TAG_HEIGHT + 1)
        for top in (box.top - TAG_HEIGHT - distance, box.bottom + distance):
            for left in (box.left - 1, box.right + 1 - width):
                yield left, top


def _tag_within(panel_size: tuple[int, int], corner: Point, width: float) -> Rectangle:
    allowed = Rectangle(0, 0, panel_size[0] - width, panel_size[1] - TAG_HEIGHT)
    left, top = _closest_point(allowed, corner)
    return Rectangle(left, top, left + width, top + TAG_HEIGHT)


def _closest_point(area: Rectangle, point: Point) -> Point:
    x, y = point
    return min(max(x, area.left), area.right), min(max(y, area.top), area.bottom)
