import json

import pytest

from sgg_d2.data.annotations import Annotations, make_record
from sgg_d2.errors import InputError
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.data import load_topic_dataset, prepare
from tests.support import write_lines

NAMES = Vocabulary(("man", "horse", "hat"), ("riding", "on", "wears"))
LONG = "a man on a horse" + " far" * 13


def dataset(relations, **text):
    record = make_record("a.jpg", 0, (9, 9), [[0, 0, 5, 5]] * 3, [0, 1, 2], relations, exif=True)
    return Annotations([record | text], NAMES)


def prepared(relations, **text):
    return prepare(dataset(relations, **text)).records[0]


def test_only_what_is_missing_is_filled_in():
    record = prepared(
        [[0, 1, 0], [1, 0, 1], [0, 2, 2]],
        captions=["A man rides horses.", "A man, a horse, a man, a horse.", "A man in a hat", LONG],
        sentences=[None, "A Horse below him.", None],
        importance=[None, None, 0],
    )
    assert record["sentences"] == [
        "the man is riding the horse",
        "a horse below him",
        "the man wears the hat",
    ]
    assert record["importance"] == [3, 1, 0]  # The long caption counts before it is dropped.
    assert record["captions"] == [
        "a man rides horses",
        "a man a horse a man a horse",
        "a man in a hat",
    ]


def test_repeats_self_relations_and_long_sentences():
    rows = [[0, 1, 0], [0, 1, 1], [0, 1, 2], [0, 1, 0], [1, 1, 1], [0, 2, 1], [0, 2, 2]]
    record = prepared(
        rows, importance=[1, 0, 0, 2, 1, 0, 0], sentences=[*"abcde", LONG, LONG.removeprefix("a ")]
    )
    assert record["relations"] == [rows[0], rows[1], rows[3], rows[6]]
    assert (record["importance"], record["sentences"][:3]) == ([1, 0, 2, 0], ["a", "b", "d"])


def test_preparing_twice_changes_nothing_and_leaves_the_source():
    source = dataset([[0, 1, 0], [0, 1, 1]])
    once = prepare(source)
    assert once.records[0]["captions"] == []
    assert prepare(once) == once
    assert source == dataset([[0, 1, 0], [0, 1, 1]])


def test_lists_must_be_parallel():
    with pytest.raises(InputError, match=r"a\.jpg: has 1 relations, but 2 entries in 'sentences'"):
        prepared([[0, 1, 0]], sentences=["a", "b"])


def test_captions_are_joined_by_file_name(tmp_path):
    folder = tmp_path / "a+b"
    folder.mkdir()
    records = [{"file_name": name, "width": 9, "height": 9, "objects": []} for name in "xy"]
    source, captions = write_lines(folder / "train.jsonl", records), folder / "c+d.json"
    listed = {"images": [{"id": 7, "file_name": "photos/y"}]}
    captions.write_text(json.dumps(listed | {"annotations": [{"image_id": "7", "caption": "Hi"}]}))
    joined = load_topic_dataset(f"{source}+{captions}")
    assert [record["captions"] for record in joined.records] == [[], ["hi"]]

    captions.write_text(json.dumps(listed | {"annotations": [{"image_id": 8, "caption": "Hi"}]}))
    with pytest.raises(InputError, match="has no caption for any image, such as x"):
        load_topic_dataset(f"{source}+{captions}")
    with pytest.raises(InputError, match=r"absent\.json: cannot be read"):
        load_topic_dataset(f"{source}+absent.json")


def test_coco_finds_its_captions(real_data):
    records = load_topic_dataset(f"{real_data}/coco_tiny:val").records
    stored = json.loads((real_data / "coco_tiny/annotations/captions_val2017.json").read_text())
    short = [entry for entry in stored["annotations"] if len(entry["caption"].split()) <= 17]
    assert len(records) == 50
    assert sum(len(record["captions"]) for record in records) == len(short)
    assert "a man is in a kitchen making pizzas" in records[0]["captions"]
