"""Renders the page on which one drops a photograph, and what it then shows."""

import base64
import io
import json

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.serve.limits import Limits
from sgg_d2.structures import SceneGraph
from sgg_d2.visualization.content import bundle_arrows, pictured_relations, select_nodes
from sgg_d2.visualization.gallery import TEMPLATES, section_of
from sgg_d2.visualization.graph import draw_graph


def render_page(limits: Limits) -> str:
    """Returns the page before any photograph is dropped."""
    return TEMPLATES.get_template("serve.html").render(limits=limits)


def render_view(rgb: np.ndarray | None, graph: SceneGraph) -> str:
    """Returns HTML with two sections: a gallery's for an (H, W, 3) RGB image, and a diagram.

    It holds the pixels that the model saw. The boxes therefore fit them, however a browser would
    turn the file, and also if a browser cannot show it.
    """
    if rgb is None:
        raise InputError("the page needs an image to show")
    relations = pictured_relations(graph)
    diagram = draw_graph(select_nodes(graph, relations), bundle_arrows(relations))
    diagram.save(png := io.BytesIO(), "PNG")
    return TEMPLATES.get_template("serve_view.html").render(
        sections=[section_of(rgb, graph, "Boxes and relations")],
        total=1,
        graph=graph,
        num_drawn=len(relations),
        diagram=base64.b64encode(png.getvalue()).decode(),
        diagram_width=diagram.width,
        record=json.dumps(graph.to_dict(), ensure_ascii=False),
    )
