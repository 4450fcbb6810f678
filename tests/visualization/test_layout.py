from itertools import combinations, pairwise
from random import Random

import numpy as np
import pytest
from PIL import ImageColor

from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization.canvas import Rectangle
from sgg_d2.visualization.content import bundle_arrows, select_nodes
from sgg_d2.visualization.graph import draw_graph
from sgg_d2.visualization.layout import lay_out


def content(pairs):
    objects = [GraphObject((0, 0, 1, 1), "person")] * 40
    relations = [GraphRelation(a, f"verb {at}", b) for at, (a, b) in enumerate(pairs)]
    return select_nodes(SceneGraph(objects), relations), bundle_arrows(relations)


def random_pairs(count):
    random = Random(count)
    return [(random.randrange(count), random.randrange(count)) for _ in range(20)]


SHAPES = {
    "star": [(0, leaf) for leaf in range(1, 21)],
    "chain": list(pairwise(range(21))),
    "separate": [(2 * at, 2 * at + 1) for at in range(20)],
    "complete": [(a, b) for a in range(5) for b in range(5) if a != b],
    **{f"random among {count}": random_pairs(count) for count in (1, 2, 4, 8, 12, 20, 40)},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_nothing_overlaps_or_leaves_a_page_of_sensible_size(shape):
    nodes, arrows = content(SHAPES[shape])
    layout = lay_out(nodes, arrows)
    assert set(layout.nodes) == set(nodes)
    assert {route.arrow for route in layout.routes} == set(arrows)
    areas = [cell.area for cell in layout.cells]
    assert not any(one.overlap(other) for one, other in combinations(areas, 2))
    page = Rectangle(0, 0, layout.width, layout.height)
    assert all(area.overlap(page) == pytest.approx(area.overlap(area)) for area in areas)
    assert layout.width < 1500
    assert layout.height < 900


def test_a_tree_has_no_crossings():
    layout = lay_out(*content([(0, 1), (0, 2), (2, 3), (1, 4), (2, 5), (1, 6)]))
    links = [(cell, other) for cell in layout.cells for other in cell.after]
    for (a, b), (c, d) in combinations(links, 2):
        assert a.column != c.column or (a.y - c.y) * (b.y - d.y) >= 0


@pytest.mark.parametrize(("subject", "target"), [(0, 1), (1, 0)])
def test_the_arrowhead_is_at_the_object(subject, target):
    nodes, arrows = content([(subject, target)])
    cells = lay_out(nodes, arrows).nodes
    pixels = np.asarray(draw_graph(nodes, arrows))
    arrow = (pixels == ImageColor.getrgb(nodes[subject].color)).all(axis=2)
    assert cells[subject].x < cells[target].x
    assert arrow[:, round(cells[subject].area.right) + 7].sum() <= 2
    assert arrow[:, round(cells[target].area.left) - 7].sum() >= 4
