import os
import pickle
from copy import deepcopy

import numpy as np
import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer, model_zoo
from sgg_d2.calibration.refitting import fit_scorings
from sgg_d2.checkpoint import Checkpoint, save_checkpoint
from sgg_d2.compare import compare
from sgg_d2.data.synthetic import CLASSES
from sgg_d2.deploy import export_onnx
from sgg_d2.engine import evaluate_checkpoint
from tests.support import HEAD, run_config

CLASSIFIER = "roi_heads.relation.predictor.classifier.weight"
DLFE_UPDATES = "roi_heads.relation.scorings.dlfe.num_updates"


@pytest.fixture
def contents(trained):
    return torch.load(trained("predcls") / "model_final.pth", weights_only=True)


def test_it_describes_itself(contents):
    metadata = contents["sgg_d2"]
    assert metadata["format_version"] == 1
    assert metadata["classes"] == sorted(CLASSES)
    assert "TASK: predcls" in metadata["config"]


def changing(change):
    def write(contents, path):
        change(contents)
        torch.save(contents, path)

    return write


def cut_short(contents, path):
    torch.save(contents, path)
    path.write_bytes(path.read_bytes()[:-9000])


FAULTS = {
    f"missing: {CLASSIFIER}": changing(lambda c: c["model"].pop(CLASSIFIER)),
    r"weight is \(2, 2\), not": changing(lambda c: c["model"].update({CLASSIFIER: torch.eye(2)})),
    r"left over: \S+weight2": changing(
        lambda c: c["model"].update({CLASSIFIER + "2": torch.eye(1)})
    ),
    "classifier.weight is not finite": changing(lambda c: c["model"][CLASSIFIER].fill_(torch.nan)),
    "format version 99": changing(lambda c: c["sgg_d2"].update(format_version=99)),
    "'classes' must be a list": changing(lambda c: c["sgg_d2"].update(classes=7)),
    "'triplets' and": changing(lambda c: c["sgg_d2"]["triplets"].add_(50)),
    "of 'extensions' must": changing(lambda c: c["sgg_d2"].update(extensions={"Mine": 7})),
    "cut short": cut_short,
    "web page": lambda _, path: path.write_text("\ufeff<!DOCTYPE html><title>Sign in</title>"),
    "could run code": lambda _, path: torch.save({"model": MakesFolder(path.parent / "x")}, path),
}


def resume(path, cfg):
    (path.parent / "last_checkpoint").write_text(path.name)
    SceneGraphTrainer(cfg, resume=True)


ROUTES = {
    "predict": lambda path, cfg: SceneGraphPredictor.from_checkpoint(path),
    "evaluate": lambda path, cfg: evaluate_checkpoint(cfg),
    "fine-tune": lambda path, cfg: SceneGraphTrainer(cfg),
    "resume": resume,
    "model zoo": lambda path, cfg: model_zoo.get(
        "demo/motifs", weights=path, opts=[HEAD + "TASK", "predcls"]
    ),
    "compare": lambda path, cfg: compare([str(path)], path.parent / "report"),
    "fit": lambda path, cfg: fit_scorings(path, path, training=cfg.DATASETS.TRAIN[0]),
    "export": lambda path, cfg: export_onnx(path, path.with_suffix(".onnx")),
}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_refuses_every_fault_by_name(contents, world, tmp_path, route):
    path = tmp_path / "bad.pth"
    cfg = run_config(world, tmp_path, "predcls", "MODEL.WEIGHTS", path)
    for message, write in FAULTS.items():
        write(deepcopy(contents), path)
        with pytest.raises(InputError, match=f"(?s)bad.pth: .*{message}"):
            ROUTES[route](path, cfg)
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c.pop("sgg_d2"), "did not write it"),
        (lambda c: c["sgg_d2"]["classes"].append("zebra"), "names 11 classes, but"),
        (lambda c: c["model"][DLFE_UPDATES].zero_(), "lack what 'dlfe' scoring needs"),
    ],
)
def test_prediction_needs_more_than_weights(contents, tmp_path, damage, message):
    changing(damage)(contents, tmp_path / "bad.pth")
    with pytest.raises(InputError, match=f"bad.pth: .*{message}"):
        SceneGraphPredictor.from_checkpoint(tmp_path / "bad.pth")


def test_data_with_another_vocabulary_is_named(contents, world, tmp_path, caplog):
    contents["sgg_d2"]["predicates"][contents["sgg_d2"]["predicates"].index("on")] = "atop"
    torch.save(contents, tmp_path / "other.pth")
    cfg = run_config(world, tmp_path, "predcls", "MODEL.WEIGHTS", tmp_path / "other.pth")
    (results,) = evaluate_checkpoint(cfg).values()
    assert results["biased"]["ng-R@100-on"] == 0
    assert "names that the model lacks, and count as missed: 'on'" in caplog.text


def test_files_that_are_no_checkpoints_are_refused_by_name(trained, tmp_path):
    whole = (trained("predcls") / "model_final.pth").read_bytes()
    path = tmp_path / "bad.pth"
    for content, message in [
        (whole[:9000], "cut short"),
        (b"", "cut short"),
        (b"version https://git-lfs", "Git LFS pointer"),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=f"bad.pth: .*{message}"):
            Checkpoint.read(path)
    with pytest.raises(InputError, match=r"gone.pth: cannot be read: No such file"):
        Checkpoint.read(tmp_path / "gone.pth")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_file_runs_code(tmp_path):
    payload = {"model": MakesFolder(tmp_path / "ran")}
    torch.save(payload, tmp_path / "a.pth")
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(payload))
    (tmp_path / "b.pkl").write_bytes(b"cnumpy.f2py.__main__\ndtype\n.")  # Runs when imported.
    for name in ("a.pth", "a.pkl", "b.pkl"):
        with pytest.raises(InputError, match="could run code"):
            Checkpoint.read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_file_in_the_format_of_the_detectron2_zoo_loads(tmp_path, protocol):
    contents = {"model": {"weight": np.full((1, 1), 3, np.float32)}, "__author__": "someone"}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps(contents, protocol))
    layer = torch.nn.Linear(1, 1, bias=False)
    Checkpoint.read(tmp_path / "zoo.pkl").load_into(layer)
    assert layer.weight.item() == 3


def test_a_failed_save_leaves_the_old_file(tmp_path):
    save_checkpoint(tmp_path / "a.pth", {"x": 1})
    with pytest.raises((AttributeError, pickle.PicklingError)):
        save_checkpoint(tmp_path / "a.pth", {"x": lambda: None})
    assert torch.load(tmp_path / "a.pth") == {"x": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["a.pth"]
