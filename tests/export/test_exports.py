import csv
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from sgg_d2.export import EXPORTS
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph

FILES = {"dot": "graphs.dot", "sentences": "sentences.txt", "csv": "triplets.csv"}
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

    before = exported(name, [scene()], tmp_path)
    with pytest.raises(KeyboardInterrupt):
        EXPORTS[name](interrupted(), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == [before]
