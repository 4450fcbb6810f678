import io
import subprocess
import sys
from dataclasses import replace
from itertools import product

import pytest
from PIL import Image

from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization.content import select_nodes

RIDERS = SceneGraph(
    objects=[
        GraphObject((0, 0, 10, 10), "man", 0.9),
        GraphObject((0, 0, 10, 8), "man"),  # IoU 0.8 with the first.
        GraphObject((5, 5, 6, 6), "hat"),
        GraphObject((0, 10, 20, 20), "horse"),
        GraphObject((30, 0, 40, 10), "man"),
    ],
    relations=[
        GraphRelation(0, "riding", 3, 0.9),
        GraphRelation(1, "riding", 3, 0.8),
        GraphRelation(1, "on", 3, 0.7),
        GraphRelation(4, "riding", 3, 0.6),
        GraphRelation(3, "riding", 0, 0.5),
    ],
    file_name="absent.jpg",
    width=40,
    height=20,
)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"top_k": 0}, []),
        ({"top_k": 2}, [0, 1]),
        ({"min_score": 0.7}, [0, 1, 2]),
        ({"merge_iou": 0.8}, [0, 2, 3, 4]),
        ({"merge_iou": 0.81}, [0, 1, 2, 3, 4]),
        ({"merge_iou": 0.5, "top_k": 2}, [0, 2]),
        ({"merge_iou": 0.5, "top_k": 9, "min_score": 0.6}, [0, 2, 3]),
    ],
)
def test_shortened(options, kept):
    expected = replace(RIDERS, relations=[RIDERS.relations[each] for each in kept])
    short = RIDERS.shortened(**options)
    assert short == expected
    assert short.objects is not RIDERS.objects


def test_repeats_merge_on_empty_boxes_and_unscored_relations_pass_a_threshold():
    graph = SceneGraph([GraphObject((1, 1, 1, 1))] * 2, [GraphRelation(0, "on", 1)] * 2)
    assert graph.shortened(min_score=0.5, merge_iou=1).relations == graph.relations[:1]


def test_shortening_stops_at_top_k():
    relations = iter([GraphRelation(0, str(number), 3, 1) for number in range(100)])
    replace(RIDERS, relations=relations).shortened(5, 0.5, 0.5)
    assert next(relations).predicate == "5"


def test_merging_a_whole_ranking():
    objects = [GraphObject((n // 2 * 20, 0, n // 2 * 20 + 10, 10), "man") for n in range(80)]
    rows = product(range(80), map(str, range(47)), range(80))
    graph = SceneGraph(objects, [GraphRelation(*row) for row in rows])
    assert len(graph.shortened(merge_iou=0.5).relations) == 40 * 47 * 40


@pytest.mark.parametrize("option", [{"top_k": -1}, {"merge_iou": 50}, {"min_score": float("nan")}])
def test_shortened_names_a_bad_option(option):
    with pytest.raises(InputError, match=next(iter(option))):
        RIDERS.shortened(**option)


def test_without_unrelated_objects():
    graph = RIDERS.without_unrelated_objects()
    assert graph.objects == [RIDERS.objects[each] for each in (0, 1, 3, 4)]
    assert graph.relations[3] == GraphRelation(3, "riding", 2, 0.6)
    assert graph.triplets() == RIDERS.triplets()


def test_to_networkx():
    graph = RIDERS.to_networkx()
    assert graph.graph == {"file_name": "absent.jpg", "width": 40, "height": 20}
    assert list(graph) == [0, 1, 2, 3, 4]
    assert graph.nodes[0] == {"label": "man", "box": [0, 0, 10, 10], "score": 0.9}
    assert list(graph[1][3].values()) == [
        {"predicate": "riding", "score": 0.8},
        {"predicate": "on", "score": 0.7},
    ]


def test_sentences():
    assert RIDERS.sentences()[2:] == ["man 2 on horse", "man 3 riding horse", "horse riding man 1"]


def test_sentences_number_a_crowd_as_its_picture_does():
    relations = [GraphRelation(n, "near", n - 1) for n in range(39, 0, -1)]
    graph = SceneGraph([GraphObject((0, 0, 1, 1), "man")] * 40, relations)
    nodes = select_nodes(graph, relations[:20])
    assert graph.sentences()[0] == f"{nodes[39].name} near {nodes[38].name}"
    assert graph.sentences()[-1] == "man 23 near man 22"


def test_a_notebook_shows_the_photograph_if_it_fits(tmp_path):
    def shows_photograph(**changes):
        picture = Image.open(io.BytesIO(replace(RIDERS, **changes)._repr_png_()))
        return (1, 255, 2) in {color for _, color in picture.getcolors(10**6)}

    photo = str(tmp_path / "photo.png")
    Image.new("RGB", (40, 20), (1, 255, 2)).save(photo)
    assert shows_photograph(file_name=photo)
    assert not shows_photograph(file_name=photo, width=50)
    for name in (None, "absent.jpg", __file__, str(tmp_path), "x" * 5000):
        assert not shows_photograph(file_name=name)


def test_a_notebook_never_fails():
    assert SceneGraph()._repr_png_().startswith(b"\x89PNG")
    assert SceneGraph([GraphObject((0, 0, 1, 1), label=7)])._repr_png_() is None


def test_output_needs_no_torch():
    modules = "sgg_d2.export, sgg_d2.visualization.picture"
    code = f"import sys, {modules}; assert not {{'torch', 'networkx'}} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
