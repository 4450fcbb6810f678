import math
import subprocess
import sys

import numpy as np
import pytest
from PIL import ImageColor

from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization import draw_scene_graph
from sgg_d2.visualization.canvas import Rectangle
from sgg_d2.visualization.content import PALETTE
from sgg_d2.visualization.overlay import MARGIN, place_tags

RIDER = SceneGraph(
    [GraphObject((50, 60, 150, 200), "person"), GraphObject((200, 100, 340, 280), "horse")],
    [GraphRelation(0, "riding", 1)],
)
ODD_NAMES = ["$x^{$", "<b>'\"", "собака 猫", "two\nlines", "\ud800\0", "long " * 500, "", None]
ODD_BOXES = [(-9, -9, 1e12, 1e12), (9e3, 9e3, 9e4, 9e4), (9, 9, 0, 0), (math.nan, 0, math.inf, 0)]


def gray(width=360, height=310):
    return np.full((height, width, 3), 128, np.uint8)


def where(picture, color):
    return (np.asarray(picture) == ImageColor.getrgb(color)).all(axis=2)


def test_a_box_is_outlined_where_it_is():
    picture = draw_scene_graph(gray(), RIDER)
    # The photograph is shown at twice its size.
    outline = where(picture, PALETTE[0])[MARGIN:, MARGIN:]
    assert outline[130:400, [100, 300]].all()
    assert outline[[120, 400], 200:300].all()
    assert where(picture, "#808080")[MARGIN:, MARGIN:][125:395, 105:295].all()


def test_a_node_has_the_color_of_its_box():
    picture = draw_scene_graph(gray(), RIDER)
    for color in PALETTE[:2]:
        assert where(picture, color)[:, 720 + 2 * MARGIN :].sum() > 800
    assert not where(picture, PALETTE[2]).any()


def test_drawing_is_repeatable_and_leaves_the_image_alone():
    image = gray()
    assert draw_scene_graph(image, RIDER) == draw_scene_graph(image, RIDER)
    assert (image == 128).all()


def test_only_the_first_distinct_relations_are_drawn():
    def draw(*predicates):
        graph = SceneGraph(RIDER.objects, [GraphRelation(0, name, 1) for name in predicates])
        return draw_scene_graph(gray(), graph, max_relations=2)

    assert draw("on", "near", "has") == draw("on", "on", "near", "under")
    assert draw("on", "near", "has") != draw("on", "has", "near")


@pytest.mark.parametrize("size", [(1, 1), (4000, 30), (30, 4000), (5000, 1)])
def test_odd_input_gives_a_picture_of_a_sensible_size(size):
    objects = [GraphObject(box, name) for box, name in zip(ODD_BOXES * 2, ODD_NAMES, strict=True)]
    relations = [GraphRelation(at, name or "", at // 2) for at, name in enumerate(ODD_NAMES)]
    picture = draw_scene_graph(gray(*size), SceneGraph(objects, relations))
    assert picture.mode == "RGB"
    assert 300 < picture.height < 800
    assert 300 < picture.width < 2000
    assert all(where(picture, color).any() for color in PALETTE[: len(objects)])


def test_an_empty_graph_shows_the_photograph():
    assert where(draw_scene_graph(gray(), SceneGraph()), "#808080").sum() == 720 * 620


def test_tags_of_one_box_keep_apart_and_inside_the_panel():
    tags = place_tags([Rectangle(280, 0, 300, 20)] * 8, [90] * 8, (300, 300))
    for number, tag in enumerate(tags):
        assert tag.overlap(Rectangle(0, 0, 300, 300)) == tag.overlap(tag)
        assert not any(tag.overlap(other) for other in tags[:number])


@pytest.mark.parametrize("image", [gray()[..., 0], gray() / 255, gray(0, 0)])
def test_a_wrong_image_is_refused(image):
    with pytest.raises(InputError, match="must be uint8 of shape"):
        draw_scene_graph(image, RIDER)


def test_a_negative_limit_is_refused():
    with pytest.raises(InputError, match="not -1"):
        draw_scene_graph(gray(), RIDER, max_relations=-1)


def test_drawing_needs_neither_torch_nor_pyplot():
    code = (
        "import sys, sgg_d2.visualization as v; v.plot_label_frequencies({'on': 1}, {'on': 1});"
        "assert not {'torch', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
