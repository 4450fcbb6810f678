"""Draws a topic scene graph: the boxes, the caption, the ranked sentences and the attention."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from sgg_d2.structures import GraphRelation, SceneGraph
from sgg_d2.topic.structures import Description
from sgg_d2.visualization.canvas import (
    GRAY,
    INK,
    PAPER,
    Canvas,
    Rectangle,
    display_name,
    text_width,
)
from sgg_d2.visualization.content import FEW_OBJECTS, Node, as_nodes
from sgg_d2.visualization.overlay import MARGIN, draw_overlay
from sgg_d2.visualization.picture import check_arguments

ROW_HEIGHT = 22
GAP = 10
BAR_WIDTH = 70
CAPTION_COLUMNS = 70
MAX_SENTENCE_LENGTH = 90
MIN_ATTENTION = 0.1  # Of many objects, one that gets less is shown only if it is in a relation.
_HEAT = np.array([(243, 245, 249), (30, 58, 138)])

Nodes = Mapping[int, Node]


def draw_topic_graph(
    image: np.ndarray,
    graph: SceneGraph,
    description: Description | None = None,
    max_relations: int = 8,
) -> Image.Image:
    """Draws the boxes on the image, and the caption and the best relations beside it.

    Args:
        image: an (H, W, 3) uint8 RGB array.
        graph: the graph of that image, with its relations best first.
        description: adds a map of where the captioner looked for each word of the caption.
        max_relations: how many relations to list.
    """
    check_arguments(image, max_relations)
    description = description or Description()
    relations = graph.relations[:max_relations]
    nodes = as_nodes(graph, _positions_to_show(graph, relations, description))
    panels = [_draw_caption(caption) for caption in graph.captions[:1]]
    panels.append(_draw_ranking(relations, len(graph.relations), nodes))
    if description.caption and description.word_attention is not None:
        panels.append(_draw_attention(description, nodes))
    overlay = draw_overlay(image, list(nodes.values()))
    left = overlay.width + GAP  # A tag may reach to the overlay's edge.
    width = left + max(panel.width for panel in panels) + MARGIN
    height = max(overlay.height, sum(panel.height + GAP for panel in panels) + MARGIN)
    picture, top = Image.new("RGB", (width, height), PAPER), MARGIN
    picture.paste(overlay, (0, 0))
    for panel in panels:
        picture.paste(panel, (left, top))
        top += panel.height + GAP
    return picture


def _positions_to_show(
    graph: SceneGraph, relations: Sequence[GraphRelation], description: Description
) -> list[int]:
    """Chooses the objects to draw: all of a few, or else the related and attended ones."""
    shown = {end for relation in relations for end in (relation.subject, relation.object)}
    if len(graph.objects) <= FEW_OBJECTS:
        return list(range(len(graph.objects)))
    if description.object_attention is not None:
        values, positions = description.object_attention.topk(FEW_OBJECTS)
        shown.update(positions[values >= MIN_ATTENTION].tolist())
    return sorted(shown) or list(range(FEW_OBJECTS))


def _sheet(heading: str, width: float, num_rows: int) -> Canvas:
    """Returns a canvas with the heading in row 0, and `num_rows` free rows below it."""
    canvas = Canvas(math.ceil(max(width, text_width(heading))) + 2, (num_rows + 1) * ROW_HEIGHT)
    canvas.text((0, _middle(0)), heading, GRAY)
    return canvas


def _middle(row: int) -> float:
    return (row + 0.5) * ROW_HEIGHT


def _cell(left: float, width: float, row: int, inset: float = 1) -> Rectangle:
    return Rectangle(left, row * ROW_HEIGHT + inset, left + width, (row + 1) * ROW_HEIGHT - inset)


def _tag(canvas: Canvas, node: Node, left: float, row: int) -> None:
    canvas.plate(_cell(left, _tag_width(node), row, inset=2), [node.name], node.color, PAPER)


def _tag_width(node: Node) -> float:
    return text_width(node.name) + 8


def _draw_caption(caption: str) -> Image.Image:
    lines = textwrap.wrap(display_name(caption, 4 * CAPTION_COLUMNS), CAPTION_COLUMNS)
    canvas = _sheet("Caption", max(map(text_width, lines), default=0), len(lines))
    for row, line in enumerate(lines, start=1):
        canvas.text((0, _middle(row)), line, INK)
    return canvas.finish()


def _draw_ranking(relations: Sequence[GraphRelation], total: int, nodes: Nodes) -> Image.Image:
    """Draws a row for each relation: a bar for its score, its two objects and its sentence."""
    if not relations:
        return _sheet("No relations", 0, 0).finish()
    texts = [display_name(x.sentence or x.predicate, MAX_SENTENCE_LENGTH) for x in relations]
    scores = [" " if x.score is None else f" {x.score:.2g}" for x in relations]
    subjects_left = BAR_WIDTH + max(map(text_width, scores)) + GAP
    objects_left = subjects_left + max(_tag_width(nodes[x.subject]) for x in relations) + 4
    texts_left = objects_left + max(_tag_width(nodes[x.object]) for x in relations) + GAP
    heading = "Relations, best first" + f" ({len(relations)} of {total})" * (len(relations) < total)
    canvas = _sheet(heading, texts_left + max(map(text_width, texts)), len(relations))
    best = max(relation.score or 0 for relation in relations)
    for row, (relation, text) in enumerate(zip(relations, texts, strict=True), start=1):
        if relation.score is not None and best > 0:
            length = BAR_WIDTH * max(relation.score, 0) / best
            canvas.fill(_cell(0, length, row, inset=6), _heat(0.6))
            canvas.text((subjects_left - GAP, _middle(row)), scores[row - 1], GRAY, "rm")
        _tag(canvas, nodes[relation.subject], subjects_left, row)
        _tag(canvas, nodes[relation.object], objects_left, row)
        canvas.text((texts_left, _middle(row)), text, INK)
    return canvas.finish()


def _draw_attention(description: Description, nodes: Nodes) -> Image.Image:
    """Draws a heat map with a row for each object, and columns for the words and their pool."""
    assert description.word_attention is not None
    assert description.object_attention is not None
    words = [*map(display_name, str(description.caption).split()), "pooled"]
    columns = [*description.word_attention.tolist(), description.object_attention.tolist()]
    widths = [max(text_width(word) + 6, ROW_HEIGHT) for word in words]
    lefts = np.cumsum([max(map(_tag_width, nodes.values())) + GAP, *widths[:-1]])
    lefts[-1] += GAP
    canvas = _sheet("Attention, from 0 (pale) to 1", lefts[-1] + widths[-1], len(nodes) + 1)
    for row, node in enumerate(nodes.values(), start=2):
        _tag(canvas, node, 0, row)
    for word, values, left, width in zip(words, columns, lefts, widths, strict=True):
        canvas.text((left + width / 2, _middle(1)), word, INK, "mm")
        for row, position in enumerate(nodes, start=2):
            canvas.fill(_cell(left, width - 2, row), _heat(values[position]))
    return canvas.finish()


def _heat(value: float) -> str:
    red, green, blue = np.rint(_HEAT[0] + np.clip(value, 0, 1) * (_HEAT[1] - _HEAT[0])).astype(int)
    return f"#{red:02x}{green:02x}{blue:02x}"
