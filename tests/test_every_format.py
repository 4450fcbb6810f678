"""One scene, written in every format, is the same graph to every command."""

import json

import numpy as np
import pytest

from sgg_d2 import SceneGraph, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.cli import main
from sgg_d2.cli import predict as cli_predict
from tests.data import box_writers, relation_writers
from tests.data import test_formats_agree as older
from tests.support import read_lines, run_config, write_lines

NEWER = box_writers.WRITERS | relation_writers.WRITERS
WITHOUT_RELATIONS = [*box_writers.WRITERS, "box_csv"]
FORMATS = [*NEWER, *(layout.__name__ for layout in (*older.UPRIGHT, *older.AS_STORED))]
# The names that HICO-DET and Action Genome have room for, in place of those of the other formats.
OWN_NAMES = {
    "hico": (["person", "horse", "cup"], [(0, "ride", 1), (0, "hold", 2)]),
    "action_genome": (["person", "chair", "dish"], [(0, "sitting_on", 1), (2, "above", 0)]),
}


@pytest.fixture(scope="module", params=FORMATS)
def scene(request, tmp_path_factory):
    """Gives what a user would name, and the record that it should be read as."""
    folder, name = tmp_path_factory.mktemp(request.param), request.param
    rows = [(subject, older.PREDICATES[p], object_) for subject, object_, p in older.ROWS]
    classes, rows = OWN_NAMES.get(name, (older.CLASSES, rows))
    record = older.SIZE | {
        "objects": [{"label": x, "box": box} for x, box in zip(classes, older.BOXES, strict=True)],
        "relations": [
            {"subject": subject, "predicate": predicate, "object": object_}
            for subject, predicate, object_ in rows
            if name not in WITHOUT_RELATIONS
        ],
    }
    if name not in NEWER:
        return str(older.write(folder, getattr(older, name)())), record
    image = tmp_path_factory.mktemp("photos") / "7.jpg"
    older.write_picture(image)
    graph = SceneGraph.from_dict(record | {"file_name": str(image)})
    return str(NEWER[name](folder, [graph])), record


def assert_same_objects(found, record):
    assert (found["width"], found["height"]) == (record["width"], record["height"])
    assert [x["label"] for x in found["objects"]] == [x["label"] for x in record["objects"]]
    boxes = [[x["box"] for x in graph["objects"]] for graph in (found, record)]
    np.testing.assert_allclose(*boxes, atol=0.2)  # VG150 rounds to 1/1024 of the image.


def converted(source, folder):
    assert main(["data", "convert", source, "--output", str(folder / "scene.jsonl")]) == 0
    (found,) = read_lines(folder / "scene.jsonl")
    return found


def test_convert(scene, tmp_path):
    source, record = scene
    found = converted(source, tmp_path)
    assert_same_objects(found, record)
    assert sorted(found["relations"], key=str) == sorted(record["relations"], key=str)


def test_train(scene, world, tmp_path):
    source, record = scene
    opts = ["DATASETS.TRAIN", source, "DATASETS.TEST", [], "SOLVER.MAX_ITER", 1]
    opts += ["SOLVER.IMS_PER_BATCH", 1, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0]
    opts += ["MODEL.ROI_HEADS.NAME", "StandardROIHeads"] * (not record["relations"])
    opts += ["MODEL.META_ARCHITECTURE", "GeneralizedRCNN"] * (not record["relations"])
    task = "predcls" if record["relations"] else "sgdet"
    trainer = SceneGraphTrainer(run_config(world, tmp_path, task, *opts))
    trainer.train()
    stored = Checkpoint.read(str(tmp_path / "model_final.pth")).metadata
    classes, predicates = stored.vocabulary.classes, stored.vocabulary.predicates
    counted = [
        (classes[s], predicates[p], classes[o]) for s, p, o in stored.triplet_counts.triplets
    ]
    assert sorted(counted) == sorted(SceneGraph.from_dict(record).triplets())
    ((seen,),) = [next(iter(trainer.data_loader))]
    labels = [classes[label] for label in seen["instances"].gt_classes]
    assert labels == [x["label"] for x in record["objects"]]


def test_score(scene, tmp_path, capsys):
    def score(truth, predictions):
        capsys.readouterr()
        files = "--ground-truth", str(truth), "--predictions", str(predictions)
        assert main(["score", *files, "--task", "sgdet", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    source, record = scene
    record = record | {"file_name": converted(source, tmp_path)["file_name"]}
    relations = record["relations"] or [{"subject": 0, "predicate": "on", "object": 1}]
    plain = write_lines(tmp_path / "plain.jsonl", [record | {"relations": relations}])
    as_predictions = score(plain, source)
    assert as_predictions["AP50"] == pytest.approx(100)
    assert as_predictions["R@20"] == 100 * bool(record["relations"])
    if record["relations"]:
        assert score(source, plain)["R@20"] == 100


def test_predict(scene, built_in, tmp_path, monkeypatch):
    source, record = scene
    monkeypatch.setattr(cli_predict, "load_predictor", lambda *_: built_in)  # Saves a second.
    options = ["--output", str(tmp_path), "--no-pictures", "--top-k", "6"]
    assert main(["predict", "--boxes", source, *options]) == 0
    (found,) = read_lines(tmp_path / "graphs.jsonl")
    assert_same_objects(found, record)
    image = np.zeros((record["height"], record["width"], 3), np.uint8)
    assert found["relations"] == built_in(image, found["objects"], top_k=6).to_dict()["relations"]


@pytest.fixture(scope="module")
def built_in():
    return SceneGraphPredictor.pretrained(box_scores="ignore")
