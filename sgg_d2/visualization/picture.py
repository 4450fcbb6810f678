"""Draws the photograph and its graph side by side, for a file or for a notebook."""

import io
import logging
import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.visualization.canvas import GRAY, PAPER, Canvas, Rectangle, text_width
from sgg_d2.visualization.content import bundle_arrows, pictured_relations, select_nodes
from sgg_d2.visualization.graph import draw_graph
from sgg_d2.visualization.overlay import draw_overlay

logger = logging.getLogger(__name__)

CAPTION_HEIGHT = 28


def draw_scene_graph(image: np.ndarray, graph: SceneGraph, max_relations: int = 20) -> Image.Image:
    """Draws an image with its labelled boxes, and beside it a diagram of the relations.

    Of a graph with many objects, only those in the relations shown are drawn.

    Args:
        image: (H, W, 3) uint8 RGB.
        graph: its scene graph, with boxes in pixels of `image`.
        max_relations: how many distinct relations to show, from the first on.
    """
    check_arguments(image, max_relations)
    # Annotations often repeat a relation, which should not use up the allowance.
    distinct = list(dict.fromkeys(graph.relations))
    relations = distinct[:max_relations]
    nodes = select_nodes(graph, relations)
    overlay = draw_overlay(image, list(nodes.values()))
    diagram = draw_graph(nodes, bundle_arrows(relations))
    caption = _draw_caption(
        f"{count_in_words(len(nodes), len(graph.objects), 'object')}, "
        f"{count_in_words(len(relations), len(distinct), 'relation')}"
    )
    return _compose(overlay, diagram, caption)


def check_arguments(image: np.ndarray, max_relations: int) -> None:
    """Raises an `InputError` unless `image` is (H, W, 3) uint8 and `max_relations` >= 0."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"the image must be an RGB array, not a {type(image).__name__}")
    if image.ndim != 3 or image.shape[2] != 3 or image.size == 0 or image.dtype != np.uint8:
        raise InputError(
            f"the image must be uint8 of shape (H, W, 3), not {image.dtype} of shape {image.shape}"
        )
    if max_relations < 0:
        raise InputError(f"max_relations must be 0 or more, not {max_relations}")


def count_in_words(shown: int, total: int, noun: str) -> str:
    """Returns a phrase such as "1 image", "no images" or "2 of 7 images"."""
    amount = f"{shown} of {total}" if shown < total else str(total or "no")
    return f"{amount} {noun}{'' if total == 1 else 's'}"


def _draw_caption(text: str) -> Image.Image:
    width = math.ceil(text_width(text)) + 40
    canvas = Canvas(width, CAPTION_HEIGHT)
    canvas.plate(Rectangle(0, 0, width, CAPTION_HEIGHT), [text], PAPER, GRAY)
    return canvas.finish()


def _compose(overlay: Image.Image, diagram: Image.Image, caption: Image.Image) -> Image.Image:
    """Puts the photograph on the left, and the diagram above its caption on the right."""
    width = max(diagram.width, caption.width)
    height = max(overlay.height, diagram.height + caption.height)
    top = (height - diagram.height - caption.height) // 2
    picture = Image.new("RGB", (overlay.width + width, height), PAPER)
    picture.paste(overlay, (0, (height - overlay.height) // 2))
    picture.paste(diagram, (overlay.width + (width - diagram.width) // 2, top))
    picture.paste(caption, (overlay.width + (width - caption.width) // 2, top + diagram.height))
    return picture


def preview_png(graph: SceneGraph) -> bytes | None:
    """Returns a PNG picture of a graph for a notebook, with its photograph if that can be read.

    Returns None if the graph cannot be drawn, which makes the notebook print it as text.
    """
    png = io.BytesIO()
    try:
        _draw_preview(graph).save(png, "PNG")
    except Exception:  # A graph built by hand can hold anything, and looking at it must not fail.
        logger.debug("Could not draw the graph.", exc_info=True)
        return None
    return png.getvalue()


def _draw_preview(graph: SceneGraph) -> Image.Image:
    with suppress(InputError, OSError):
        if graph.file_name and graph.frame is None and Path(graph.file_name).is_file():
            image = read_image(graph.file_name, graph.exif)
            check_image_size(image, graph.file_name, graph.width, graph.height)
            return draw_scene_graph(image, graph)
    relations = pictured_relations(graph)
    return draw_graph(select_nodes(graph, relations), bundle_arrows(relations))
