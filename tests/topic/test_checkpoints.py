"""Every route to a topic model refuses a checkpoint that it cannot trust."""

import pytest
import torch

from sgg_d2 import InputError
from sgg_d2.checkpoint import METADATA_KEY, RELATION_PREFIX
from sgg_d2.topic import ImageSearch, RelationsCaptioner, TopicPredictor, TopicTrainer
from sgg_d2.topic.engine import evaluate_checkpoint
from tests.topic.support import run_opts, tiny_config


class Payload:
    def __reduce__(self):
        return print, ("ran",)


def spoil(fault, source, path):
    contents = torch.load(source, weights_only=True)
    weights, metadata = contents["model"], contents[METADATA_KEY]
    last = [key for key in weights if key.startswith(RELATION_PREFIX)][-1]
    match fault:
        case "missing":
            del weights[last]
        case "misshapen":
            weights[last] = torch.zeros(1, 2)
        case "infinite":
            weights[last] += torch.inf
        case "word":
            metadata["config"] = metadata["config"].replace("  - horse\n", "")
        case "yaml":
            metadata["config"] += "RUN: !!python/object/apply:print [ran]\n"
        case "newer":
            metadata["format_version"] += 1
        case "code":
            contents["extra"] = Payload()
    torch.save(contents, path)
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:5000])
    if fault == "page":
        path.write_text("<!DOCTYPE html><title>Sign in</title>")
    return path


FAULTS = {
    "missing": "missing: roi_heads.relation",
    "misshapen": r"wrong shape: .* is \(1, 2\)",
    "infinite": "is not finite",
    "word": "wrong shape: .*embedding",
    "yaml": "invalid YAML",
    "newer": "has format version 2",
    "code": "could run code",
    "cut": "cut short",
    "page": "is a web page",
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("route", ["predict", "evaluate", "train"])
def test_faults_are_refused_by_name(route, fault, topic_world, topic_weights, tmp_path, capsys):
    path = spoil(fault, topic_weights("importance"), tmp_path / "bad.pth")
    load = {"evaluate": evaluate_checkpoint, "train": TopicTrainer}.get(route)
    cfg = load and tiny_config("importance", *run_opts(topic_world, tmp_path / "out", path))
    with pytest.raises(InputError, match=f"(?s)bad.pth.*{FAULTS[fault]}"):
        load(cfg) if load else TopicPredictor(path)
    assert "ran" not in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "load"), [("scan", ImageSearch), ("top_relations", RelationsCaptioner)]
)
def test_the_applications_are_as_strict(name, load, topic_weights, tmp_path):
    with pytest.raises(InputError, match=FAULTS["missing"]):
        load(spoil("missing", topic_weights(name), tmp_path / "bad.pth"))


@pytest.mark.parametrize(
    ("name", "opts", "message"),
    [
        ("importance", [], "missing: roi_heads.relation.importance"),
        ("scan", [], "holds no trained SCAN"),
        ("captioner", ["TOPIC.WORDS", ["cat"]], "trained with other words than TOPIC.WORDS"),
        ("captioner", ["MODEL.RELATION_HEAD.IN_FEATURES", ["res3", "res2"]], "was trained with"),
    ],
)
def test_another_model_than_the_trained_one_is_not_evaluated(
    name, opts, message, topic_world, topic_weights, tmp_path
):
    cfg = tiny_config(name, *run_opts(topic_world, tmp_path, topic_weights("captioner")), *opts)
    with pytest.raises(InputError, match=message):
        evaluate_checkpoint(cfg)


def test_a_task_that_was_not_trained_stays_off(topic_world, tmp_path, caplog):
    opts = run_opts(topic_world, tmp_path)
    TopicTrainer(tiny_config("captioner", *opts, "TOPIC.RELATION_WEIGHT", 0)).train()
    predictor = TopicPredictor(tmp_path / "model_final.pth", ["TOPIC.RELATION_WEIGHT", 1])
    assert predictor(topic_world / "images" / "test_00000.png").relations == []
    assert "keeps the TOPIC.RELATION_WEIGHT 0.0" in caplog.text
    with pytest.raises(InputError, match=r"trained with TOPIC.RELATION_WEIGHT 0.0, not 0.7"):
        TopicTrainer(tiny_config("captioner", *opts), resume=True)


def test_words_that_a_model_cannot_learn_are_named(topic_world, tmp_path, caplog):
    opts = [*run_opts(topic_world, tmp_path), "TOPIC.WORDS"]
    TopicTrainer(tiny_config("captioner", *opts, ["is", "a"]))
    assert "become <UNK>: the, " in caplog.text
    with pytest.raises(InputError, match="True is not"):  # As YAML reads a bare on.
        TopicTrainer(tiny_config("captioner", *opts, ["is", True]))
