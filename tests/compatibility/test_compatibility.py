"""What a release has promised. Add to these files, and never change what they hold.

version_1/model.pth is a narrow `demo/motifs`, trained for 300 steps on the drawn world.
version_1/topic/model.pth is a narrow `topic/demo/importance`, after a few steps.
"""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.modeling import build_model

from sgg_d2 import SceneGraph, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import stored_config
from sgg_d2.config.validation import drop_added_defaults, flatten
from sgg_d2.topic import TopicPredictor
from tests.compatibility import surface
from tests.support import read_lines

VERSION_1 = Path(__file__).with_name("version_1")
WEIGHTS = VERSION_1 / "model.pth"
GRAPHS = sorted(path.stem for path in VERSION_1.glob("*.jsonl"))


def triplets(graph):
    return {(x.subject, x.predicate, x.object): x.score for x in graph.relations}


@pytest.mark.parametrize("scoring", GRAPHS)
def test_a_version_1_checkpoint_gives_its_graph(scoring):
    (record,) = read_lines(VERSION_1 / f"{scoring}.jsonl")
    expected = SceneGraph.from_dict(record)
    assert expected.to_dict() == record
    predictor = SceneGraphPredictor.from_checkpoint(
        WEIGHTS, ["MODEL.DEVICE", "cpu"], scoring=scoring
    )
    graph = predictor(VERSION_1 / "scene.png", top_k=5)
    assert [x.label for x in graph.objects] == [x.label for x in expected.objects]
    for found, stored in zip(graph.objects, expected.objects, strict=True):
        assert found.box == pytest.approx(stored.box, abs=0.01)
    assert triplets(graph) == pytest.approx(triplets(expected), rel=1e-3)


def test_a_version_1_topic_checkpoint_gives_its_graph():
    (record,) = read_lines(VERSION_1 / "topic" / "graph.jsonl")
    expected = SceneGraph.from_dict(record)
    predictor = TopicPredictor.from_checkpoint(
        VERSION_1 / "topic" / "model.pth", ["MODEL.DEVICE", "cpu"]
    )
    graph = predictor(VERSION_1 / "scene.png", [x.box for x in expected.objects], top_k=5)
    assert graph.captions == expected.captions
    assert [x.sentence for x in graph.relations] == [x.sentence for x in expected.relations]
    assert triplets(graph) == pytest.approx(triplets(expected), rel=1e-3)


def test_it_opens_whole_in_the_stock_checkpointer():
    stored = torch.load(WEIGHTS, weights_only=True)
    assert stored["sgg_d2"]["format_version"] == 1
    model = build_model(stored_config(Checkpoint.read(WEIGHTS), ["MODEL.DEVICE", "cpu"]))
    DetectionCheckpointer(model).load(str(WEIGHTS))
    loaded = model.state_dict()
    torch.testing.assert_close({key: loaded[key] for key in stored["model"]}, dict(stored["model"]))


def test_its_run_can_be_resumed(tmp_path):
    from sgg_d2.data.synthetic import write_world

    write_world(tmp_path, {"all": 30})
    shutil.copy(WEIGHTS, tmp_path / "model_final.pth")
    opts = ["DATASETS.TRAIN", str(tmp_path / "all.jsonl"), "DATASETS.VAL", []]
    opts += ["SOLVER.MAX_ITER", 301, "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0, "OUTPUT_DIR", tmp_path]
    trainer = SceneGraphTrainer(stored_config(Checkpoint.read(WEIGHTS), opts), resume=True)
    trainer.train()
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {301}


def test_released_names_flags_and_keys_are_still_there():
    released, now = json.loads(surface.RECORD.read_text()), surface.current()
    for kind in ("names", "commands", "keys", "methods"):
        assert set(released[kind]) - set(now[kind]) == set()
    for command, flags in released["commands"].items():
        assert set(flags.split()) - set(now["commands"][command].split()) == set(), command
    for name, parameters in released["names"].items():
        assert surface.accepts_calls_to(now["names"][name], parameters), name


def test_added_keys_stay_out_of_the_fingerprint_that_a_released_folder_run_has():
    cfg = stored_config(Checkpoint.read(WEIGHTS), ["MODEL.RELATION_HEAD.MESSAGE_ROUNDS", 2])
    drop_added_defaults(cfg)
    stored = CfgNode.load_cfg(Checkpoint.read(WEIGHTS).metadata.config)
    added = {key for key, _ in flatten(cfg)} - {key for key, _ in flatten(stored)}
    # A folder run leaves those two groups out by itself.
    assert {key for key in added if not key.startswith(("PREDICT.", "MODEL.OPEN_PRIOR."))} == {
        "MODEL.RELATION_HEAD.MESSAGE_ROUNDS"
    }


def test_every_released_module_still_has_its_names():
    broken = []
    for name, members in json.loads(surface.MODULE_RECORD.read_text()).items():
        module = import_module(name)
        for path, released in members.items():
            try:
                now = surface.parameters_at(module, path)
            except AttributeError:
                now = None
            if now is None or not surface.accepts_calls_to(now, released):
                broken.append(f"{name}.{path}({released})")
    assert broken == []


def test_released_configs_keep_the_keys_and_shapes_of_their_weights():
    for config, released in json.loads(surface.WEIGHT_RECORD.read_text()).items():
        assert surface.weight_keys(config) == released, config


@pytest.mark.parametrize(
    ("now", "accepts"),
    [
        ("a b= * c=", True),
        ("a= b= d= c= * e=", True),
        ("a b * c=", False),
        ("b= a= * c=", False),
        ("a b=", False),
        ("a * b= c=", False),
        ("a b= * c= d", False),
    ],
)
def test_what_counts_as_a_break(now, accepts):
    assert surface.accepts_calls_to(now, "a b= * c=") == accepts
