"""What holds for Label Studio, HICO-DET, Action Genome and CSV alike, and HICO-DET's names."""

import json
import pickle
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from sgg_d2 import InputError, SceneGraph
from sgg_d2.cli import main
from sgg_d2.data import read_annotations
from sgg_d2.data.formats import hico, open_dataset
from tests.data.relation_writers import WRITERS
from tests.support import write_image, write_vg150

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())


def read(source, **options):
    """Returns the graphs of all splits, and the count of each finding by its name."""
    dataset = open_dataset(source, **options)
    graphs = [scene.graph for scene in dataset.scenes_in_pixels()]
    return graphs, {kind.name: count for kind, count in dataset.findings.counts.items()}


def riders(folder):
    record = {
        "width": 400,
        "height": 200,
        "objects": [
            {"label": "person", "box": [40, 20, 120.5, 180]},
            {"label": "horse", "box": [100, 60, 300, 190]},
            {"label": "cup", "box": [60, 10, 100, 30]},
        ],
        "relations": [
            {"subject": 0, "predicate": "ride", "object": 1},
            {"subject": 1, "predicate": "carry", "object": 0},
        ],
    }
    names = (str(write_image(folder / name, 400, 200)) for name in ("a.png", "b.png"))
    return [SceneGraph.from_dict(record | {"file_name": name}) for name in names]


@pytest.mark.parametrize(
    ("source", "findings"),
    [
        ("label_studio", {"SKIPPED_TASK": 1, "NAMELESS_RELATION": 1, "ENCLOSED_SHAPE": 1}),
        ("label_studio/export.json", None),
        ("hico", {"DANGLING_RELATION": 1}),
        ("hico:train", None),
        ("hico/annotations", None),
        ("hico/annotations/trainval_hico.json", None),
        ("action_genome", {"INVISIBLE_OBJECT": 1, "RELATION_WITHOUT_PERSON": 4}),
        ("action_genome:train", None),
        ("action_genome/annotations", None),
        ("action_genome/annotations/person_bbox.pkl", None),
    ],
)
def test_a_case_gives_its_records(source, findings):
    case = source.replace(":", "/").split("/")[0]
    graphs, found = read(CASES / source)
    assert findings in (None, found)
    for graph, record in zip(graphs, EXPECTED[case]["records"], strict=True):
        expected = SceneGraph.from_dict(record)
        assert Path(graph.file_name).samefile(CASES / case / expected.file_name)
        assert (graph.width, graph.height) == (expected.width, expected.height)
        assert (graph.objects, graph.relations) == (expected.objects, expected.relations)


@pytest.mark.parametrize("name", WRITERS)
def test_one_scene_reads_the_same_in_each_format(tmp_path, name):
    written = riders(tmp_path)
    graphs, _ = read(WRITERS[name](tmp_path / name, written))
    for graph, expected in zip(graphs, written, strict=True):
        assert Path(graph.file_name).is_file()
        assert graph.objects == expected.objects
        assert set(graph.relations) == (set() if name == "box_csv" else set(expected.relations))


def test_hico_has_cocos_classes_and_its_own_verbs():
    assert {x["id"]: x["name"] for x in COCO_CATEGORIES if x["isthing"]} == hico.CLASSES
    assert list(hico.VERBS) == sorted(set(hico.VERBS))
    numbers = {verb: hico.VERBS.index(verb) + 1 for verb in hico.VERBS}
    assert numbers.items() > {"eat": 24, "hold": 37, "no_interaction": 58, "ride": 77}.items()
    assert numbers["zip"] == 117


def test_another_set_in_hicos_layout_keeps_its_numbers(tmp_path):
    record = {
        "file_name": "COCO_train2014_1.jpg",
        "annotations": [{"bbox": [0, 0, 5, 5], "category_id": str(n)} for n in (1, 19)],
        "hoi_annotation": [{"subject_id": 0, "object_id": n, "category_id": 0} for n in (1, -1)],
    }
    (tmp_path / "trainval_vcoco.json").write_text(json.dumps([record]))
    (graph,), found = read(tmp_path)
    assert graph.triplets() == [("1", "0", "19")]
    assert found == {"MISSING_NAMES": 1, "DANGLING_RELATION": 1}


def test_vg150_is_counted_without_its_list_of_images(tmp_path, capsys):
    image = {"id": 1, "size": (40, 30), "split": 2, "labels": [1, 2], "relations": [(0, 1, 2)]}
    write_vg150(tmp_path, [image | {"boxes": [[100, 100, 50, 50], [300, 300, 80, 80]]}])
    for absent, predicate in (("image_data.json", "near"), ("VG-SGG-dicts-with-attri.json", "2")):
        (tmp_path / absent).unlink()
        assert main(["data", "check", str(tmp_path), "--json"]) == 0
        report = json.loads(capsys.readouterr().out)
        assert (report["images"], report["objects"], report["predicates"][predicate]) == (1, 2, 1)
        assert report["suspicious"]["no_image_data"]["count"] == 1
        with pytest.raises(InputError, match=r"image_data\.json"):
            read_annotations(f"{tmp_path}:test")
        assert main(["data", "convert", str(tmp_path), "--output", str(tmp_path / "a.jsonl")]) == 1
        assert "image_data.json" in capsys.readouterr().err


ODD_VALUES = (None, True, -1, 0, 1e308, 10**30, float("nan"), "", " ", "a\0", "\ud800", "1,5", [])
ODD_VALUES += ([[]], [None], ["a"], [1, 2], {}, {"a": 1}, "http://[", "/data/?fileuri=é", "labels")
ODD_BYTES = (
    b'"',
    b",",
    b";",
    b"\n",
    b"\0",
    b"\xff",
    b"-",
    b".",
    b"e999",
    b"h\x01",
    b"(",
    b"R",
    b"b",
)


def damage_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
        patches = b"", rng.randbytes(1), rng.choice(ODD_BYTES), content[other : other + 12]
        content[at : at + rng.choice((0, 1, 1, 8))] = rng.choice(patches)
    return bytes(content)


def damage_structure(value, rng):
    slots, open_ = [], [value]
    while open_:
        holder = open_.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            slots.append((holder, key))
            if isinstance(holder[key], dict | list):
                open_.append(holder[key])
    holder, key = rng.choice(slots)
    if rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return value


def fuzz(source, rng, rounds):
    """Reads a data set with one file damaged at a time, and returns how often that worked."""
    files = [x for x in sorted(source.rglob("*")) if x.suffix in (".json", ".pkl", ".csv")]
    num_read = 0
    for _ in range(rounds):
        file = rng.choice(files)
        whole = file.read_bytes()
        if file.suffix == ".csv" or rng.random() < 0.5:
            file.write_bytes(damage_bytes(whole, rng))
        elif file.suffix == ".json":
            file.write_text(json.dumps(damage_structure(json.loads(whole), rng)))
        else:
            frames = damage_structure(pickle.loads(whole), rng)
            file.write_bytes(pickle.dumps(frames, rng.randint(2, 5)))
        with suppress(InputError):
            read(source)
            num_read += 1
        file.write_bytes(whole)
    return num_read


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_read_or_refused(tmp_path, name):
    if name.endswith("csv"):
        WRITERS[name](tmp_path / name, riders(tmp_path))
    else:
        shutil.copytree(CASES / name, tmp_path / name)
    assert 0 < fuzz(tmp_path / name, random.Random(0), 100) < 100
