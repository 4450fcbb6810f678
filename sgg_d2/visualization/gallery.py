"""Writes many graphs into one HTML file, in which pointing at a triplet highlights its boxes.

The page's markup, style and script are in the folder `templates`.
"""

import base64
import io
from collections.abc import Iterable
from itertools import cycle
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from sgg_d2.errors import located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import PathLike, atomic_text
from sgg_d2.visualization.canvas import Rectangle
from sgg_d2.visualization.content import (
    FEW_OBJECTS,
    PALETTE,
    Node,
    name_objects,
    one_line,
    title_of,
)
from sgg_d2.visualization.overlay import project_box
from sgg_d2.visualization.picture import check_arguments, count_in_words

MAX_TRIPLETS = 200  # For each image. Whole rankings would make a page that no browser opens.
PHOTO_SIZE = (800, 640)
_IN_PERCENT = Rectangle(0, 0, 100, 100)

TEMPLATES = Environment(
    loader=PackageLoader("sgg_d2.visualization"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters["one_line"] = one_line
TEMPLATES.globals["count_in_words"] = count_in_words

PAGE_START = TEMPLATES.get_template("gallery_start.html").render()  # Released name.
PAGE_END = "</body>\n</html>\n"  # Released name.


def write_gallery(
    path: PathLike, items: Iterable[tuple[np.ndarray, SceneGraph]], total: int | None = None
) -> None:
    """Writes a self-contained HTML page that shows each image beside its triplets.

    Images are written as they arrive, so memory does not grow with their number.

    Args:
        path: the file to write. It is replaced only if the whole page could be written.
        items: pairs of an (H, W, 3) uint8 RGB image and its graph.
        total: the number of images in the whole run, of which `items` may be only some.
    """
    sections = (
        section_of(image, graph, title_of(graph) or f"Image {number}")
        for number, (image, graph) in enumerate(items, start=1)
    )
    page = TEMPLATES.get_template("gallery.html")
    with atomic_text(path) as file:
        file.writelines(page.generate(sections=sections, total=total or 0))


def section_of(image: np.ndarray, graph: SceneGraph, title: str) -> dict[str, Any]:
    """Returns what the template shows of one image. Boxes are in percent of the image's size."""
    with located(title):
        check_arguments(image, MAX_TRIPLETS)
    names = name_objects(graph.shortened(MAX_TRIPLETS))
    nodes = {}
    for (position, name), color in zip(names.items(), cycle(PALETTE)):
        item = graph.objects[position]
        nodes[position] = Node(name, color, project_box(item.box, image, _IN_PERCENT), item.score)
    return {
        "title": title,
        "graph": graph,
        "relations": graph.relations[:MAX_TRIPLETS],
        "nodes": nodes,
        # Many tags at once would hide the photograph, but without triplets nothing else shows them.
        "is_crowded": bool(graph.relations) and len(nodes) > FEW_OBJECTS,
        "aspect_ratio": image.shape[1] / image.shape[0],
        "jpeg": base64_jpeg(image),
    }


def base64_jpeg(image: np.ndarray) -> str:
    """Encodes an (H, W, 3) RGB image for a page, at no more than PHOTO_SIZE."""
    photo = Image.fromarray(image)
    photo.thumbnail(PHOTO_SIZE)
    jpeg = io.BytesIO()
    photo.save(jpeg, "JPEG", quality=75)
    return base64.b64encode(jpeg.getvalue()).decode()
