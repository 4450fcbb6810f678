"""Draws a frame of an annotated video: the picture with its boxes, beside its relations.

A diagram would be laid out anew whenever a relation changes, so the relations are a list.
"""

from dataclasses import replace

import numpy as np
from PIL import Image

from sgg_d2.structures import SceneGraph
from sgg_d2.visualization.canvas import (
    GRAY,
    INK,
    PAPER,
    Canvas,
    Rectangle,
    display_name,
    text_width,
)
from sgg_d2.visualization.content import Node, pictured_relations, select_nodes
from sgg_d2.visualization.overlay import MARGIN, TAG_HEIGHT, draw_overlay
from sgg_d2.visualization.picture import count_in_words

_LIST_WIDTH, _LIST_HEIGHT = 420, 540  # There is room for a heading and 20 relations.
_ROW_HEIGHT, _GAP = 24, 6
_LONGEST_PREDICATE = 16


def draw_frame(image: np.ndarray, graph: SceneGraph) -> np.ndarray:
    """Draws a graph with its (H, W, 3) RGB frame, as an RGB array whose size depends only on that.

    An object with an id is named and colored by it, and so looks the same in every frame.
    """
    relations = pictured_relations(graph)
    nodes = select_nodes(graph, relations)
    nodes = {at: replace(node, score=None) for at, node in nodes.items()}  # It would flicker.
    # The tags are placed in turn, so they would jump if their order changed.
    overlay = draw_overlay(image, sorted(nodes.values(), key=lambda node: node.name))

    canvas = Canvas(_LIST_WIDTH, _LIST_HEIGHT)
    heading = count_in_words(len(relations), len(graph.relations), "relation")
    if graph.frame is not None:
        heading = f"frame {graph.frame}: {heading}"
    canvas.text((0, MARGIN + TAG_HEIGHT / 2), heading, GRAY)
    for row, edge in enumerate(relations, start=1):
        top = MARGIN + row * _ROW_HEIGHT
        middle, predicate = top + TAG_HEIGHT / 2, display_name(edge.predicate, _LONGEST_PREDICATE)
        if edge.score is not None:
            canvas.text((0, middle), f"{edge.score:.2f}", GRAY)
        left = _draw_name(canvas, nodes[edge.subject], 40, top) + _GAP
        canvas.text((left, middle), predicate, INK)
        _draw_name(canvas, nodes[edge.object], left + text_width(predicate) + _GAP, top)

    size = overlay.width + _LIST_WIDTH, max(overlay.height, _LIST_HEIGHT)
    picture = Image.new("RGB", size, PAPER)
    picture.paste(overlay)
    picture.paste(canvas.finish(), (overlay.width, 0))
    return np.asarray(picture)


def _draw_name(canvas: Canvas, node: Node, left: float, top: float) -> float:
    """Draws a node's name on its color, and returns where that ends on the right."""
    area = Rectangle(left, top, left + text_width(node.name) + 8, top + TAG_HEIGHT)
    canvas.plate(area, [node.name], node.color, PAPER)
    return area.right
