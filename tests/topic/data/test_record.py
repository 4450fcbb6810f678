"""Captions, sentences and importance in the common record."""

import csv
import json

import pytest

from sgg_d2.cli import main
from sgg_d2.data import read_annotations
from sgg_d2.errors import InputError
from sgg_d2.export import EXPORTS
from sgg_d2.structures import SceneGraph
from tests.support import read_lines, write_lines

PLAIN = {
    "file_name": "a.jpg",
    "width": 40,
    "height": 30,
    "objects": [{"label": "cat", "box": [0, 0, 9, 9]}, {"label": "mat", "box": [0, 5, 30, 20]}],
    "relations": [{"subject": 1, "predicate": "under", "object": 0}],
}
ON = {"subject": 0, "predicate": "on", "object": 1, "sentence": '=a "cat"\nsits', "importance": 3}
WORDED = PLAIN | {"captions": ["A cat on a mat.", ""], "relations": [ON, *PLAIN["relations"]]}


def test_records_gain_only_the_keys_that_the_source_has(tmp_path):
    unimportant = PLAIN | {"relations": [PLAIN["relations"][0] | {"importance": 0}]}
    path = write_lines(tmp_path / "a.jsonl", [WORDED, PLAIN, unimportant])
    worded, plain, zero = read_annotations(path).records
    assert worded["captions"] == WORDED["captions"]
    assert (worded["sentences"], worded["importance"]) == ([ON["sentence"], None], [3, None])
    assert not plain.keys() & {"captions", "sentences", "importance"}
    assert zero["importance"] == [0]


def test_convert_loses_nothing(tmp_path):
    source, output = write_lines(tmp_path / "a.jsonl", [WORDED, PLAIN]), tmp_path / "b.jsonl"
    assert main(["data", "convert", str(source), "--output", str(output)]) == 0
    assert read_lines(output) == [WORDED, PLAIN]


def test_check_counts_the_text(tmp_path, capsys):
    path = str(write_lines(tmp_path / "a.jsonl", [WORDED, PLAIN]))
    main(["data", "check", path, "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["captions"], report["images_with_captions"]) == (2, 1)
    assert (report["relations_with_sentences"], report["important_relations"]) == (1, 1)
    assert {"blank_caption", "importance_above_captions"} <= report["suspicious"].keys()
    main(["data", "check", path])
    assert "1  important relations" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"captions": "a cat"}, "'captions' must be a list"),
        ({"captions": [{"caption": "a cat"}]}, "each of 'captions' must be text"),
        ({"relations": [ON | {"sentence": 3}]}, "relation 0: 'sentence' must be text"),
        ({"relations": [ON | {"importance": -1}]}, "'importance' must be at least 0"),
        ({"relations": [ON | {"importance": 0.5}]}, "'importance' must be a whole number"),
    ],
)
def test_bad_text_is_named(tmp_path, change, message):
    with pytest.raises(InputError, match=f"a.jsonl, line 1: .*{message}"):
        read_annotations(write_lines(tmp_path / "a.jsonl", [WORDED | change]))


def test_exports_show_a_sentence_as_text(tmp_path):
    graph = SceneGraph.from_dict(WORDED)
    assert graph.sentences() == ['=a "cat" sits', "mat under cat"]
    assert r'0 -> 1 [label="=a \"cat\" sits"]' in graph.to_dot()
    EXPORTS["csv"]([graph], tmp_path)
    with open(tmp_path / "triplets.csv", newline="") as file:
        assert [row["sentence"] for row in csv.DictReader(file)] == ["'" + ON["sentence"], ""]
