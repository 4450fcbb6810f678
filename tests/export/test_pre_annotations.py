"""The tasks and the labelling config that are written for Label Studio."""

import json
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps

from sgg_d2 import InputError, SceneGraph
from sgg_d2.export.label_studio import config_path, write_label_studio
from sgg_d2.structures import GraphObject, GraphRelation
from tests.data.test_relation_formats import read, riders


def test_what_is_written_reads_as_the_same_graphs(tmp_path):
    graphs, output = riders(tmp_path / "day 1"), tmp_path / "out" / "tasks.json"
    for graph in graphs:
        graph.objects = [replace(item, score=0.5) for item in graph.objects]
        ranked = (0, "ride", 1, 0.9), (1, "carry", 0, 0.8), (0, "near", 1, 0.7)
        graph.relations = [GraphRelation(*values) for values in ranked]
    assert write_label_studio(iter(graphs), output) == 2
    assert read(output) == (graphs, {"PREDICTED_TASK": 2})
    result = json.loads(output.read_text())[0]["predictions"][0]["result"]
    assert [entry["labels"] for entry in result[3:]] == [["ride", "near"], ["carry"]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_on_stored_pixels_fit_the_upright_image(tmp_path, orientation):
    image, exif = Image.new("L", (40, 20)), Image.Exif()
    image.paste(255, (4, 2, 14, 8))
    exif[0x112] = orientation
    image.save(path := tmp_path / "a.png", exif=exif)
    graph = SceneGraph([GraphObject((4, 2, 14, 8), "spot")], file_name=str(path), exif=False)
    write_label_studio([graph], tmp_path / "tasks.json")
    (found,), _ = read(tmp_path / "tasks.json")
    upright = ImageOps.exif_transpose(Image.open(path))
    assert (found.width, found.height) == upright.size
    assert np.allclose(found.objects[0].box, upright.getbbox())


def test_names_stay_text_and_boxes_stay_within_the_image(tmp_path):
    graph, output = riders(tmp_path)[0], tmp_path / "tasks.json"
    names = '<a href="x">&\'', "$5 bill", "bell\a"
    graph.objects = [GraphObject((-5, 0, 500, 100), name) for name in names]
    graph.relations = [GraphRelation(0, "--> </Relations>", 1)]
    write_label_studio([graph], output)
    config = ElementTree.parse(config_path(output))
    *regions, relation = json.loads(output.read_text())[0]["predictions"][0]["result"]
    offered = {label.get("alias") or label.get("value") for label in config.iter("Label")}
    assert offered == {x["value"]["rectanglelabels"][0] for x in regions}
    assert offered == {*names[:2], "bell\ufffd"}
    assert not any("$" in label.get("value") for label in config.iter("Label"))
    assert [x.get("value") for x in config.iter("Relation")] == relation["labels"]
    assert [regions[0]["value"][key] for key in ("x", "width", "height")] == [0, 100, 50]


def test_addresses_are_those_that_are_served(tmp_path):
    graphs, output = riders(tmp_path / "a&b +c")[:1], tmp_path / "tasks.json"

    def address(*where):
        write_label_studio(graphs, output, *where)
        return json.loads(output.read_text())[0]["data"]["image"]

    assert parse_qs(urlsplit(address()).query) == {"d": [graphs[0].file_name[1:]]}
    # Label Studio serves nothing from the root itself.
    for root in (tmp_path, tmp_path / "a&b +c"):
        assert address(root) == "/data/local-files/?d=a%26b%20%2Bc/a.png"
    assert address(None, "https://x.invalid/p") == "https://x.invalid/p/a%26b%20%2Bc/a.png"
    assert address(tmp_path, "s3://bucket/") == "s3://bucket/a&b +c/a.png"
    with pytest.raises(InputError, match="is not within"):
        address(tmp_path / "other")


def test_a_failure_or_a_foreign_config_changes_no_file(tmp_path):
    graphs, output = riders(tmp_path / "images"), tmp_path / "out" / "tasks.json"
    write_label_studio(graphs[:1], output)
    before = {file: file.read_bytes() for file in output.parent.iterdir()}
    for change, message in (({"frame": 3}, "is a video"), ({"width": 9}, "record says 9 x 200")):
        with pytest.raises(InputError, match=message):
            write_label_studio([graphs[0], replace(graphs[1], **change)], output)
    assert {file: file.read_bytes() for file in output.parent.iterdir()} == before
    config_path(output).write_text("<View/>")
    with pytest.raises(InputError, match="was not written by sgg_d2"):
        write_label_studio(graphs, output)
    assert config_path(output).read_text() == "<View/>"
