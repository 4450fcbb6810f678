"""The picture that a graph shows of itself in a notebook."""

import io
import logging
from contextlib import suppress
from pathlib import Path

from PIL import Image

from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.visualization.content import bundle_arrows, select_nodes
from sgg_d2.visualization.graph import draw_graph
from sgg_d2.visualization.naming import pictured_relations
from sgg_d2.visualization.picture import draw_scene_graph

logger = logging.getLogger(__name__)


def preview_png(graph: SceneGraph) -> bytes | None:
    """None, which makes a notebook print the graph as text, if it cannot be drawn."""
    png = io.BytesIO()
    try:
        _draw(graph).save(png, "PNG")
    except Exception:  # A graph built by hand can hold anything, and looking at it must not fail.
        logger.debug("Could not draw the graph.", exc_info=True)
        return None
    return png.getvalue()


def _draw(graph: SceneGraph) -> Image.Image:
    with suppress(InputError, OSError):
        if graph.file_name and graph.frame is None and Path(graph.file_name).is_file():
            image = read_image(graph.file_name, graph.exif)
            check_image_size(image, graph.file_name, graph.width, graph.height)
            return draw_scene_graph(image, graph)
    relations = pictured_relations(graph)
    return draw_graph(select_nodes(graph, relations), bundle_arrows(relations))
