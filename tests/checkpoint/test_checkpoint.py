import os
import pickle

import numpy as np
import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.checkpoint import Checkpoint, save_checkpoint
from sgg_d2.data.synthetic import CLASSES

CLASSIFIER = "roi_heads.relation.predictor.classifier.weight"


@pytest.fixture
def contents(trained):
    return torch.load(trained("predcls") / "model_final.pth", weights_only=True)


def test_it_describes_itself(contents):
    metadata = contents["sgg_d2"]
    assert metadata["format_version"] == 1
    assert metadata["classes"] == sorted(CLASSES)
    assert "TASK: predcls" in metadata["config"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c["model"].pop(CLASSIFIER), f"missing: {CLASSIFIER}"),
        (lambda c: c["model"].update({CLASSIFIER: torch.zeros(2, 2)}), r"weight is \(2, 2\), not"),
        (lambda c: c["model"].update(stray=torch.zeros(1)), "left over: stray"),
        (lambda c: c["model"][CLASSIFIER].fill_(torch.nan), "classifier.weight is not finite"),
        (lambda c: c["sgg_d2"].update(format_version=99), "format version 99"),
        (lambda c: c.pop("sgg_d2"), "did not write it"),
        (
            lambda c: c["model"]["roi_heads.relation.scorings.dlfe.num_updates"].zero_(),
            "lack what 'dlfe' scoring needs",
        ),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(contents, tmp_path, damage, message):
    damage(contents)
    torch.save(contents, tmp_path / "bad.pth")
    with pytest.raises(InputError, match=f"(?s)bad.pth: .*{message}"):
        SceneGraphPredictor.from_checkpoint(tmp_path / "bad.pth")


def test_files_that_are_no_checkpoints_are_refused_by_name(trained, tmp_path):
    whole = (trained("predcls") / "model_final.pth").read_bytes()
    path = tmp_path / "bad.pth"
    for content, message in [
        (whole[:9000], "cut short"),
        (b"", "cut short"),
        (b"<html>", "web page"),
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
    for name in ("a.pth", "a.pkl"):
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
