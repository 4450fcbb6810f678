"""Inputs in the layouts of other tools, through the commands that their users run."""

import json
import runpy
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from sgg_d2 import SceneGraph
from sgg_d2.cli import main
from sgg_d2.data.formats import open_dataset, read_annotations
from tests.support import DEMO_CONFIG, read_lines

CASES = Path(__file__).parent / "fixtures" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
SGDET = Path(__file__).parent / "compatibility" / "version_1" / "model.pth"
DATA_SETS = [
    *("label_studio", "coco_foreign_path", "coco_sideways_size", "cvat_coco_rotated"),
    *("coco_all_crowd", "cvat_xml", "labelme", "voc", "yolo_dataset", "yolo_predictions"),
    *("hico", "action_genome", "roboflow", "video_boxes"),
]


@pytest.fixture(autouse=True)
def _in_the_cases_folder(monkeypatch):
    monkeypatch.chdir(CASES)


@pytest.fixture
def predict(tmp_path):
    def run(*arguments, status=0):
        options = ["--weights", SGDET, "--output", tmp_path / "out", "--no-pictures"]
        assert main(["predict", *map(str, [*arguments, *options])]) == status
        return read_lines(tmp_path / "out" / "graphs.jsonl")

    return run


def assert_are_expected(case, records, base, with_relations):
    assert len(records) == EXPECTED[case]["images"]
    for expected in EXPECTED[case]["records"]:
        (image,) = (x for x in (CASES / case).glob(expected["file_name"]) if x.suffix != ".json")
        picture = image.resolve(), expected.get("frame")
        (found,) = (
            x for x in records if ((base / x["file_name"]).resolve(), x.get("frame")) == picture
        )
        assert (found["width"], found["height"]) == (400, 200)
        assert [(x["label"], x["box"]) for x in found["objects"]] == [
            (x["label"], pytest.approx(x["box"], abs=0.01)) for x in expected["objects"]
        ]
        if with_relations:
            rows = [
                sorted((x["subject"], x["predicate"], x["object"]) for x in record["relations"])
                for record in (found, expected)
            ]
            assert rows[0] == rows[1]


@pytest.mark.parametrize("case", DATA_SETS)
def test_check_counts_it_and_convert_writes_its_records(case, tmp_path, capsys):
    expected = EXPECTED[case]
    assert main(["data", "check", expected["input"], "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    for what in ("images", "objects", "relations"):
        assert report[what] == expected[what]
    assert not {"missing_image", "wrong_size", "unreadable_image"} & set(report["suspicious"])
    assert sorted(report["classes"]) == expected.get("classes", sorted(report["classes"]))
    assert main(["data", "convert", expected["input"], "--output", str(tmp_path / "o.jsonl")]) == 0
    assert_are_expected(case, read_lines(tmp_path / "o.jsonl"), tmp_path, with_relations=True)


@pytest.mark.parametrize("case", sorted(set(DATA_SETS) - {"action_genome"}))
def test_it_serves_as_given_boxes(case, predict):
    assert_are_expected(case, predict("--boxes", EXPECTED[case]["input"]), CASES, False)


def test_yolo_predictions_keep_their_scores(predict):
    graphs = predict("yolo_predictions/images", "--boxes", "yolo_predictions/labels")
    assert_are_expected("yolo_predictions", graphs, CASES, False)
    assert [x["score"] for x in graphs[-1]["objects"]] == [0.9, 0.7, 0.5]


def test_the_file_name_of_a_result_decides_its_image(predict):
    case = "yolo_results_images"
    options = "--coco-annotations", f"{case}/instances.json"
    assert_are_expected(
        case, predict("--boxes", f"{case}/predictions.json", *options), CASES, False
    )


def test_results_take_their_classes_from_a_list_or_else_warn(predict, capsys):
    case = "yolo_results_classes"
    arguments = f"{case}/images", "--boxes", f"{case}/predictions.json"
    assert_are_expected(case, predict(*arguments, "--classes", f"{case}/classes.txt"), CASES, False)
    assert "COCO" not in capsys.readouterr().err
    assert {x["label"] for x in predict(*arguments)[0]["objects"]} == {"person"}
    assert "assumed to be COCO's" in capsys.readouterr().err


def test_an_annotation_file_can_name_only_the_classes_of_results(predict):
    options = "--coco-annotations", "yolo_results_images/instances.json"
    case = "yolo_results_classes"
    graphs = predict(f"{case}/images", "--boxes", f"{case}/predictions.json", *options)
    assert_are_expected(case, graphs, CASES, False)


def test_images_of_a_foreign_path_are_found_in_a_named_folder(tmp_path, capsys):
    source = shutil.copy(CASES / "coco_foreign_path" / "result.json", tmp_path)
    assert main(["data", "check", source, "--images", "coco_foreign_path/images", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["suspicious"]
    assert ("missing_image" in found, found["image_found_by_ending"]["count"]) == (False, 2)


def test_training_on_crowd_boxes_stops_with_a_way_out(tmp_path, capsys):
    def train(data):
        config = DEMO_CONFIG.with_name("detector.yaml")
        opts = ["DATASETS.TRAIN", data, "DATASETS.VAL", "()", "DATASETS.TEST", "()"]
        opts += ["SOLVER.MAX_ITER", 1, "SOLVER.IMS_PER_BATCH", 1, "OUTPUT_DIR", tmp_path / "run"]
        return main(["train", "--config-file", *map(str, [config, *opts])])

    assert train("coco_all_crowd/train.json") == 1
    assert "5 of 5 boxes have 'iscrowd' 1" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    plain = str(tmp_path / "plain.jsonl")
    assert main(["data", "convert", "coco_all_crowd/train.json", "--output", plain]) == 0
    assert train(plain) == 0


def test_track_ids_pass_through(predict):
    graphs = predict("video_boxes/clip.mp4", "--boxes", "video_boxes/boxes.jsonl")
    assert [[x["track_id"] for x in graph["objects"]] for graph in graphs] == [[3, 2, 1], [0, 4]]


def test_the_results_of_other_detectors(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["try_objects.py", str(SGDET)])
    runpy.run_path(str(CASES / "detector_objects" / "try_objects.py"))
    (record,) = EXPECTED["detector_objects"]["records"]
    objects = [(x["label"], tuple(map(float, x["box"]))) for x in record["objects"]]
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(": ")[2] for line in lines] == [str(objects)] * 9


def test_a_phones_files(predict, capsys):
    has_decoder = find_spec("pillow_heif") is not None
    graphs = predict("phone_files", status=0 if has_decoder else 1)
    assert [(x["width"], x["height"]) for x in graphs] == [(400, 200)] * (1 + has_decoder)
    assert ("is HEIC; to read it, run: pip install" in capsys.readouterr().err) != has_decoder


def test_a_converted_file_does_not_hide_its_source_in_silence(tmp_path, capsys):
    folder = shutil.copytree(CASES / "labelme", tmp_path / "labelme")
    assert main(["data", "convert", str(folder), "--output", str(folder / "o.jsonl")]) == 0
    assert main(["data", "check", str(folder)]) == 0
    assert "reading o.jsonl. To read its labelme files instead" in capsys.readouterr().err


def test_trainval_of_voc_is_read_only_if_it_is_named(tmp_path):
    folder = shutil.copytree(CASES / "voc", tmp_path / "voc")
    (folder / "ImageSets" / "Main").mkdir(parents=True)
    for split, names in (("train", "yard"), ("val", "shed"), ("trainval", "yard\nshed")):
        (folder / "ImageSets" / "Main" / f"{split}.txt").write_text(names)
    assert [part.split for part in open_dataset(folder).parts] == ["train", "val"]
    assert len(read_annotations(f"{folder}:trainval").records) == 2


def test_graphs_go_to_label_studio_and_come_back(predict, tmp_path):
    graphs = predict("--boxes", "label_studio/export.json", "--top-k", 2)
    tasks, back = str(tmp_path / "tasks.json"), tmp_path / "back.jsonl"
    for _ in range(2):  # The second run replaces the first one's files.
        source = str(tmp_path / "out" / "graphs.jsonl")
        assert main(["data", "convert", source, "--to", "label-studio", "--output", tasks]) == 0
    assert main(["data", "convert", tasks, "--output", str(back)]) == 0
    assert_are_expected("label_studio", read_lines(back), tmp_path, with_relations=False)
    assert [sorted(SceneGraph.from_dict(x).triplets()) for x in read_lines(back)] == [
        sorted(SceneGraph.from_dict(x).triplets()) for x in graphs
    ]
