import argparse
import json
import shutil
import sys
from collections import Counter

import h5py
import numpy as np
import pytest

from sgg_d2.cli import topic
from sgg_d2.cli.console import run_reporting_mistakes
from sgg_d2.data import read_annotations
from sgg_d2.data.formats import json_stream
from sgg_d2.data.formats.vggn import split_by_flags
from sgg_d2.errors import InputError
from sgg_d2.topic.data import MentionCounter, load_topic_dataset
from sgg_d2.topic.data.building.annotations import Region, merge_duplicates
from sgg_d2.topic.data.building.visual_genome import Limits, build_visual_genome
from sgg_d2.topic.data.sources import CocoCaptions
from sgg_d2.topic.text.parsers import NounOrderParser, load_spacy
from tests.support import read_lines, write_image, write_lines

ROUGH = ("--parser", "nouns", "--no-wordnet")
CAPTIONS = ["A dog lying on a sofa.", "Two dogs, one sofa", "dog sofa" + " far" * 16]


def thing(key, name, box, *synsets):
    sides = dict(zip("xywh", box, strict=True))
    return {"object_id": key, "names": [name], "synsets": list(synsets), **sides}


DOG = thing(1, "Puppy!", (10, 10, 30, 30), "dog.n.01")
SAME_DOG = thing(2, "animal", (10, 10, 30, 32))
SOFA = thing(3, "Couch", (0, 30, 90, 60))
CRUMB = thing(4, "crumb", (0, 0, 4, 5))  # Exactly 0.002 of the image.
LAMP = {"object_id": 5, "name": "lamp", "x": 80, "y": 0, "w": 10, "h": 30}  # Not listed.
RELATIONS = [
    (LAMP, "next to a", SOFA),
    (SAME_DOG, "LAYING ON", SOFA),
    (DOG, "is", SAME_DOG),
    (CRUMB, "on", SOFA),
    (LAMP, "very " * 14 + "near", DOG),
]


@pytest.fixture
def genome(tmp_path):
    """20 sound images of one scene: 1 to 14 have the training flag, and 15 to 20 the test flag."""
    ids, folder = [1, 1592, *range(2, 21)], tmp_path / "vg"
    coco_ids = {key: key + 100 for key in ids} | {2: None, 3: 101}
    sizes = {"width": 100, "height": 100}
    rows = [dict(zip(("subject", "predicate", "object"), row, strict=True)) for row in RELATIONS]
    brown = DOG | {"attributes": ["Brownish "]}
    files = {
        "image_data": [{"image_id": key, "coco_id": coco_ids[key], **sizes} for key in ids],
        "objects": [{"image_id": key, "objects": [DOG, SAME_DOG, SOFA, CRUMB]} for key in ids],
        "relationships": [{"image_id": key, "relationships": rows} for key in reversed(ids)],
        "attributes": [{"image_id": key, "attributes": [brown]} for key in ids],
        "attribute_synsets": {"brownish": "brown.s.01"},
        "captions": {
            "annotations": [
                {"image_id": key + 100, "caption": text}
                for key in ids[:-1]
                for text in (*CAPTIONS, *["zebra"] * (key > 14) * 2)
            ]
        },
        "karpathy": {"images": [{"cocoid": key, "split": "val"} for key in (104, 115)]},
    }
    write_image(folder / "VG_100K_2/15.jpg", 90, 100)  # Not of the listed size.
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    (folder / "object_alias.txt").write_text("sofa,couch\n")
    (folder / "relationship_alias.txt").write_text("lying on;laying on\n")
    return folder


def build(folder, **options):
    captions = CocoCaptions([folder / "captions.json"])
    return build_visual_genome(
        folder, captions, lambda names: MentionCounter(NounOrderParser(names)), **options
    )


def command(*arguments):
    parser = argparse.ArgumentParser()
    topic.add_data_arguments(parser)
    return run_reporting_mistakes(lambda: topic.run_data(parser.parse_args(map(str, arguments))))


def ids_of(dataset):
    return {split: [int(x.image_id) for x in images] for split, images in dataset.splits.items()}


@pytest.mark.parametrize(
    ("others", "boxes"),
    [
        ([("cat", 0, 0, 100, 92)], [(0, 0, 100, 96)]),  # The mean, whatever the names.
        ([("cat", 0, 0, 100, 90)], [(0, 0, 100, 100), (0, 0, 100, 90)]),
        ([("dog", 5, 5, 9, 9)], [(0, 0, 100, 100)]),
        ([("dog", 20, 0, 120, 100)], [(0, 0, 120, 100)]),
        # The IoU is 0.61, but the share of the enclosing box only 0.59.
        ([("dog", 13, 13, 113, 113)], [(0, 0, 100, 100), (13, 13, 113, 113)]),
        ([("cat", 0, 0, 100, 104), ("dog", 5, 5, 9, 9)], [(0, 0, 100, 104)]),
        # What is absorbed absorbs nothing.
        (
            [("dog", 20, 0, 120, 100), ("dog", 40, 0, 140, 100)],
            [(0, 0, 120, 100), (40, 0, 140, 100)],
        ),
    ],
)
def test_merging(others, boxes):
    listed = [("dog", 0, 0, 100, 100), *others]
    regions = [Region(tuple(box), [at], [name], [], []) for at, (name, *box) in enumerate(listed)]
    merged = merge_duplicates(regions)
    assert [region.box for region in merged] == boxes
    assert sorted(key for region in merged for key in region.ids) == list(range(len(listed)))


def test_class_names():
    counts, region = Counter(pup=1, dog=2), Region((0, 0, 1, 1), [], ["pup", "dog"], [], [])
    assert region.class_name(counts) == "dog"
    region.synsets = ["st._bernard.n.01", "dog.n.01"]
    assert region.class_name(counts) == "st. bernard"


def test_worked_example(genome):
    dataset = build(genome, karpathy=genome / "karpathy.json")
    # 2 has no COCO id, 3 repeats that of 1, 4 is held out, and 20 has no caption.
    assert ids_of(dataset) == {"train": [*range(5, 15)], "val": [1], "test": [*range(15, 20)]}
    graph = dataset.splits["val"][0].graph
    assert [(item.label, item.box) for item in graph.objects] == [
        ("dog", (10, 10, 40, 41)),
        ("sofa", (0, 30, 90, 90)),
        ("lamp", (80, 0, 90, 30)),
    ]
    assert graph.triplets() == [("dog", "lying on", "sofa"), ("lamp", "next to a", "sofa")]
    assert [x.importance for x in graph.relations] == [3, 0]
    assert graph.captions == CAPTIONS[:2]
    assert {text for x in dataset.splits["train"] for text in x.graph.sentences()} == {
        "the dog is lying on the sofa",
        "the brown dog is lying on the sofa",
        "the lamp is next to the sofa",
    }
    assert dataset.splits["test"][0].graph.width == 90
    assert dataset.words.words[:2] == ("sofa", "the")
    assert "zebra" not in dataset.words
    assert "zebra" in build(genome, count_all_splits=True).words


def test_limits_favor_important_relations(genome):
    for limits in (Limits(relations_per_image=1), Limits(classes=1)):
        dataset = build(genome, limits=limits)
        assert dataset.splits["train"][0].graph.triplets() == [("dog", "lying on", "sofa")]
    assert dataset.classes == ["dog", "sofa"]


def test_streaming_gives_the_same(genome, monkeypatch):
    whole = build(genome)
    monkeypatch.setattr(json_stream, "STREAM_FROM_BYTES", 0)
    assert build(genome) == whole


def test_flags_of_vg150(genome):
    with h5py.File(genome / "VG-SGG.h5", "w") as file:
        file["split"] = [2] + [0] * 4 + [1] * 15
    assert ids_of(build(genome, vg150=genome / "VG-SGG.h5")) == {
        "train": [4, 5],
        "val": [],
        "test": [1],
    }
    with pytest.raises(InputError, match=r"captions.json: is not a whole HDF5 file"):
        build(genome, vg150=genome / "captions.json")


def test_splits_at_full_size():
    splits = split_by_flags([0] * 35_155 + [2] * 16_053)
    assert [len(splits[name]) for name in ("train", "val", "test")] == [34_155, 1000, 5000]


@pytest.fixture
def built(genome, tmp_path):
    (genome / "VG-SGG.h5").touch()
    options = "--captions", genome / "captions.json", "--hdf5", *ROUGH
    assert command(genome, "--output", tmp_path / "out", *options) == 0
    return tmp_path / "out"


def test_hdf5_reads_back_as_the_jsonl(built, genome):
    for split in ("train", "val", "test"):
        plain = load_topic_dataset(built / f"{split}.jsonl").records
        packed = load_topic_dataset(f"{built}/hdf5:{split}@{genome}").records
        assert len(packed) > 0
        for ours, theirs in zip(plain, packed, strict=True):
            assert theirs["captions"] == [c.replace("zebra", "<UNK>") for c in ours["captions"]]
            assert theirs["sentences"][-1] == ours["sentences"][-1]
            for key in ("importance", "width", "exif"):
                assert theirs[key] == ours[key]
            assert [row[:2] for row in theirs["relations"]] == [r[:2] for r in ours["relations"]]
            assert [o["bbox"] for o in theirs["annotations"][:3]] == [
                item["bbox"] for item in ours["annotations"][:3]
            ]
    assert packed[0]["file_name"] == str(genome / "VG_100K_2/15.jpg")
    assert read_annotations(f"{built}/hdf5:val").vocabulary.predicates == ("lying on", "next to")


def test_hdf5_has_the_authors_encoding(built):
    words = json.loads((built / "hdf5/VGGN-SGG-dicts.json").read_text())["token_to_idx"]
    ids = [words[word] for word in ("two", "dogs", "one", "sofa")]
    with h5py.File(built / "hdf5/VGGN-SGG.h5") as file:
        assert file["cap_inputs"][1].tolist() == [0, *ids] + [0] * 13
        assert file["cap_targets"][1].tolist() == [*ids, 0] + [-1] * 13
        assert file["relationships"][2:4].tolist() == [[3, 4], [5, 4]]
        assert (file["img_to_first_box"][1], file["img_to_last_box"][1]) == (3, 5)
        assert file["attributes"][0].tolist() == [1] + [0] * 9


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("relationships", 30, "row 0 .*a relation ends outside"),
        ("cap_targets", 999, "the word id 999 is not in"),
        ("labels", 77, "the label is 77, which has no name"),
        ("img_to_last_rel", 999, "img_to_last_rel points past the end"),
        ("bboxes", np.nan, "'bboxes' must have 4 finite numbers"),
    ],
)
def test_a_damaged_table_is_named(built, key, value, message):
    with h5py.File(built / "hdf5/VGGN-SGG.h5", "r+") as file:
        file[key][0] = value
    with pytest.raises(InputError, match=message):
        read_annotations(f"{built}/hdf5:val")


def test_an_image_without_captions_is_in_no_split(built):
    with h5py.File(built / "hdf5/VGGN-SGG.h5", "r+") as file:
        file["img_to_first_cap"][-1] = file["img_to_last_cap"][-1] = -1
    assert [r["image_id"] for r in read_annotations(f"{built}/hdf5:unused").records] == ["19"]


def test_any_format_keeps_what_it_has(tmp_path):
    objects = [{"label": name, "box": [0, 0, 5, 5]} for name in ("dog", "sofa")]
    on = {"subject": 0, "predicate": "on", "object": 1}
    described = on | {"sentence": "Asleep.", "importance": 0}
    record = {"file_name": "a.jpg", "objects": objects, "relations": [on, described]}
    source = write_lines(tmp_path / "train.jsonl", [record | {"captions": CAPTIONS}, record])
    assert command(source, "--output", tmp_path / "out", *ROUGH) == 0
    captioned, bare = read_lines(tmp_path / "out/train.jsonl")
    worded = on | {"sentence": "the dog is on the sofa"}
    assert captioned["relations"] == [worded | {"importance": 3}, described]
    assert (bare["relations"], bare["file_name"]) == ([worded, described], "../a.jpg")
    assert command(source, "--output", tmp_path, *ROUGH) == 1
    assert command(source, "--output", tmp_path / "out", "--hdf5", *ROUGH) == 1


def test_mistakes_get_a_message(genome, tmp_path, capsys, monkeypatch):
    def message(*options):
        assert command(genome, "--output", tmp_path / "out", *options) == 1
        return capsys.readouterr().err

    assert "needs --captions" in message(*ROUGH)
    assert "objects.json: has no captions" in message("--captions", genome / "objects.json", *ROUGH)
    load_spacy.cache_clear()
    monkeypatch.setitem(sys.modules, "spacy", None)
    assert "pip install spacy" in message()


def test_real_records(real_data, tmp_path):
    """None of these images has a COCO id, so each is given one."""
    folder = shutil.copytree(
        real_data / "formats/vg_raw", tmp_path / "vg", copy_function=shutil.copyfile
    )
    folder.chmod(0o700)
    captions = [{"image_id": 1 + at, "caption": "A car on a street."} for at in range(20)]
    (folder / "captions.json").write_text(json.dumps({"annotations": captions}))
    with pytest.raises(InputError, match="no image has a 'coco_id'"):
        build(folder)
    listed = json.loads((folder / "image_data.json").read_text())
    listed = [image | {"coco_id": image["image_id"]} for image in listed]
    (folder / "image_data.json").write_text(json.dumps(listed))
    graphs = [x.graph for images in build(folder).splits.values() for x in images]
    ends = [
        ((subject, object_), x.importance)
        for graph in graphs
        for x, (subject, _, object_) in zip(graph.relations, graph.triplets(), strict=True)
    ]
    assert {pair for pair, importance in ends if importance} == {("car", "street")}
    assert max(len(graph.relations) for graph in graphs) <= 50
