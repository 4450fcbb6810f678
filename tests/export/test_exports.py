import csv
import json
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import networkx as nx
import pytest

from sgg_d2.export import EXPORTS
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph

FILES = {
    **{"dot": "graphs.dot", "sentences": "sentences.txt", "csv": "triplets.csv"},
    **{"tables": "objects.csv", "graphml": "graphs.graphml", "text": "prompts.txt"},
}
ODD_NAMES = ['a "b"', "c\\", r"\N\n", "<b>&amp;", "];} {|", "猫", "é" * 20_000]


def scene(subject="man", predicate="on", **fields):
    objects = [GraphObject((-1, 2, 3, 4), subject), GraphObject((5, 6, 7, 8.5), "horse")]
    return SceneGraph(objects, [GraphRelation(0, predicate, 1, 0.5)], **fields)


def exported(name, graphs, folder):
    EXPORTS[name](iter(graphs), folder)
    return (folder / FILES[name]).read_text(encoding="utf-8")


def table(graphs, folder):
    return list(csv.DictReader(exported("csv", graphs, folder).splitlines(keepends=True)))


def test_sentences(tmp_path):
    graphs = [scene("old\nman", file_name="a.mp4", frame=0), SceneGraph(file_name="b.jpg")]
    expected = "a.mp4, frame 0\n  old man on horse\n\nb.jpg\n\n"
    assert exported("sentences", graphs, tmp_path) == expected


def test_dot(tmp_path):
    graph = scene('a"\\&', file_name="a.jpg")
    assert graph.to_dot().splitlines()[3:] == [
        r'  0 [label="a\"\\&amp;"];',
        '  1 [label="horse"];',
        '  0 -> 1 [label="on  0.50"];',
        "}",
    ]
    assert exported("dot", [graph] * 2, tmp_path) == graph.to_dot() * 2


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
@pytest.mark.parametrize("name", ODD_NAMES, ids=lambda name: name[:9])
def test_graphviz_prints_names_as_they_are(name):
    dot = scene(name, name, file_name=name).to_dot().encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, check=True).stdout
    texts = [each.text.split() for each in ElementTree.fromstring(svg).findall(".//{*}text")]
    words = name.split()
    assert sorted(texts) == sorted([words, words, ["horse"], [*words, "0.50"]])


def test_csv(tmp_path):
    [row] = table([scene(file_name="a.mp4", frame=0), SceneGraph()], tmp_path)
    assert ",".join(row.values()) == "a.mp4,0,1,man,on,horse,0.5,0,-1,2,3,4,1,5,6,7,8.5"
    assert (row["subject_x1"], row["object_index"]) == ("-1", "1")


def test_csv_keeps_names_and_disarms_formulas(tmp_path):
    names, formulas = [*ODD_NAMES, "a,b\nc"], ["=1+1", "+1", "-1", "@SUM(A1)", "\t =1"]
    rows = table([scene(name, name, file_name=name) for name in names + formulas], tmp_path)
    for column in ("file_name", "subject", "predicate"):
        assert [row[column] for row in rows] == names + [f"'{each}" for each in formulas]


@pytest.mark.parametrize("name", EXPORTS)
def test_unwritable_characters(name, tmp_path):
    assert "a\ufffdb" in exported(name, [scene("a\0b", file_name="\udcff.jpg")], tmp_path)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_interrupted_export_leaves_the_old_file(name, tmp_path):
    def interrupted():
        yield scene("woman")
        raise KeyboardInterrupt

    exported(name, [scene()], tmp_path)
    before = {path: path.read_text() for path in tmp_path.iterdir()}
    with pytest.raises(KeyboardInterrupt):
        EXPORTS[name](interrupted(), tmp_path)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


AWKWARD = [*ODD_NAMES[:-1], "a,b\nc", "a\r\nb;c\td", " padded ", "it's", "]]>", "007"]
WITH_USERS_KEYS = SceneGraph.from_dict(
    {
        **{"file_name": "a.jpg", "width": 90, "height": 60, "camera": {"at": [1, "é"]}, "id": 5},
        "objects": [
            {"label": "cup", "box": [0, 0, 9, 6], "score": 0.5, "id": 7, "X1": "mine", "mix": 1},
            {"label": "box", "box": [0, 30, 90, 60], "id": 7, "mix": "one", "mass": 2, "viz": True},
            {"box": [40, 20, 60, 40], "object_X1": 3, "mass": 0.5, "camera": "own"},
        ],
        "relations": [
            {"subject": 0, "predicate": "on", "object": 1, "score": 0.9, "rank": "high", "key": 1},
            {"subject": 0, "predicate": "near", "object": 1, "key": 1, "type": ["spatial"]},
        ],
    }
)
JOIN = """
    select i.file_name, s.label, r.predicate, o.label, s.score from '{0}/relations.csv' r
    join '{0}/images.csv' i using (image_index)
    join '{0}/objects.csv' s on (s.image_index, s.object_index) = (r.image_index, r.subject_index)
    join '{0}/objects.csv' o on (o.image_index, o.object_index) = (r.image_index, r.object_index)
    order by r.image_index, r.rank
"""


def test_duckdb_joins_the_tables(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    graphs = [scene(name, name, file_name=name) for name in AWKWARD]
    EXPORTS["tables"](iter([SceneGraph(), *graphs, WITH_USERS_KEYS]), tmp_path)
    assert duckdb.sql(JOIN.format(tmp_path)).fetchall() == [
        *((name, name, name, "horse", None) for name in AWKWARD),
        *(("a.jpg", "cup", predicate, "box", 0.5) for predicate in ("on", "near")),
    ]
    mine = f"select x1, object_object_X1, id, viz from '{tmp_path}/objects.csv' where id = 7"
    assert duckdb.sql(mine).fetchall() == [(0, "mine", 7, None), (0, None, 7, True)]


def test_pandas_reads_every_image_and_object_with_the_users_keys(tmp_path):
    pandas = pytest.importorskip("pandas")
    graphs = [WITH_USERS_KEYS, SceneGraph(file_name="empty.jpg"), *map(scene, AWKWARD)]
    EXPORTS["tables"](iter(graphs), tmp_path)
    images, objects, relations = (
        pandas.read_csv(tmp_path / f"{name}.csv") for name in ("images", "objects", "relations")
    )
    assert images.num_relations.tolist() == [2, 0] + [1] * len(AWKWARD)
    assert json.loads(images.camera[0]) == {"at": [1, "é"]}
    assert objects.mass[1:3].tolist() == [2, 0.5]
    assert objects.mix[:2].tolist() == ["1", "one"]
    assert (objects.object_X1[2], objects.score[0]) == (3, 0.5)
    assert (relations["rank"][0], relations.relation_rank[0]) == (1, "high")
    keys = {
        "left_on": ["image_index", "subject_index"],
        "right_on": ["image_index", "object_index"],
    }
    assert relations.merge(objects, **keys).label.tolist() == ["cup", "cup", *AWKWARD]


def test_tables_disarm_formulas_in_names_and_keys(tmp_path):
    graph = scene("=1+1")
    graph.objects[0] = replace(graph.objects[0], extras={"@key": "-2", "number": -2})
    row = next(csv.DictReader(exported("tables", [graph], tmp_path).splitlines()))
    assert (row["label"], row["'@key"], row["number"]) == ("'=1+1", "'-2", "-2")


def test_graphml_is_one_graph_of_all_images(tmp_path):
    graphs = [WITH_USERS_KEYS, SceneGraph(), *(scene(x, x, file_name=x) for x in AWKWARD)]
    assert exported("graphml", graphs, tmp_path).count("<graph ") == 1
    network = nx.read_graphml(tmp_path / "graphs.graphml")
    assert network.nodes["0:1"] == {
        **{"label": "box", "x1": 0, "y1": 30, "x2": 90, "y2": 60, "image_index": 0},
        **{"file_name": "a.jpg", "object_id": 7, "mix": "one", "mass": 2, "object_viz": True},
        **{"camera": '{"at": [1, "é"]}', "image_id": 5},
    }
    assert network.nodes["0:2"]["object_camera"] == "own"
    assert list(network["0:0"]["0:1"].values()) == [
        {"predicate": "on", "label": "on", "score": 0.9, "rank": "high", "relation_key": 1},
        {"predicate": "near", "label": "near", "relation_key": 1, "relation_type": '["spatial"]'},
    ]
    found = [(network.nodes[a]["label"], name) for a, _, name in network.edges(data="predicate")]
    assert found[2:] == [(name, name) for name in AWKWARD]


@pytest.mark.parametrize("kind", ["graphml", "gexf"])
def test_networkx_writes_the_flat_form(kind, tmp_path):
    graph = replace(WITH_USERS_KEYS, captions=["a\0cup"], extras={"name": [1], "id": 2})
    graph.relations = [*graph.relations, GraphRelation(1, "under\x1b", 0)]
    getattr(nx, f"write_{kind}")(flat := graph.to_networkx(flat=True), tmp_path / "file")
    network = getattr(nx, f"read_{kind}")(tmp_path / "file", node_type=int)
    assert flat.nodes[0].items() <= network.nodes[0].items()
    assert (flat.nodes[0]["x2"], flat.nodes[0]["object_id"], flat.nodes[0]["mix"]) == (9, 7, "1")
    assert flat.graph["image_name"] == "[1]"
    edges = [(0, 1, "on"), (0, 1, "near"), (1, 0, "under\ufffd")]
    assert list(network.edges(data="predicate")) == edges
    ids = [x.get("id") for x in ElementTree.parse(tmp_path / "file").findall(".//{*}edge")]
    assert len(set(ids)) == 3


def test_text(tmp_path):
    assert WITH_USERS_KEYS.to_text(scores=True, extras=False).splitlines() == [
        "Objects: cup (top left, small, score 0.50); box (bottom, large); object (centre)",
        "Relations: cup on box (score 0.90); cup near box",
    ]
    assert exported("text", [WITH_USERS_KEYS, SceneGraph()], tmp_path).splitlines() == [
        "# a.jpg",
        'Image: camera={"at": [1, "é"]}; id=5',
        'Objects: cup (top left, small, id=7, X1="mine", mix=1); '
        'box (bottom, large, id=7, mix="one", mass=2, viz=true); '
        'object (centre, object_X1=3, mass=0.5, camera="own")',
        'Relations: cup on box (rank="high", key=1); cup near box (key=1, type=["spatial"])',
        *("", "# Image 2", "Objects: none", "Relations: none", ""),
    ]


def test_the_text_of_a_crowd_without_a_size_counts_its_unrelated_objects():
    objects = [GraphObject((10 * n, 0, 10 * n + 10, 10), "man") for n in range(20)]
    graph = SceneGraph(objects, [GraphRelation(19, "near", 0, sentence="they\ntalk")])
    assert graph.to_text().splitlines() == [
        "Objects: man 1 (left); man 2 (right)",
        "Other objects: man x18",
        'Relations: man 2 near man 1 ("they talk")',
    ]
