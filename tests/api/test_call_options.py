"""Options travel with a call, and leave the model as it was."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.modeling.relation.screening import PairScreen
from sgg_d2.precision import without_tensor_float
from sgg_d2.structures import CallOptions
from tests.support import (
    RIDER_BOXES,
    RIDER_LABELS,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    run_config,
    tiny_model,
)

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"
IMAGE = STORED / "scene.png"


def load(**options):
    return SceneGraphPredictor.from_checkpoint(STORED / "model.pth", **options)


def test_threads_share_a_model_and_each_gets_its_own_scoring():
    calls = [
        {},
        {"scoring": "biased"},
        {"scoring": "dlfe", "strength": 0.4},
        {"strength": 0.7},
        {"scoring": "logit-adjust"},
    ]
    expected = [load(**options)(IMAGE) for options in calls]
    assert len({repr(graph.relations) for graph in expected}) == len(calls)
    shared = load()
    with ThreadPoolExecutor(len(calls)) as threads:
        graphs = list(threads.map(lambda options: shared(IMAGE, **options), calls * 3))
    assert graphs == expected * 3


def test_a_stored_strength_belongs_to_the_stored_scoring():
    predictor = load(scoring="dlfe", strength=0.2)
    assert predictor(IMAGE, scoring="dlfe") == predictor(IMAGE)
    assert predictor(IMAGE, scoring="logit-adjust") == load(scoring="logit-adjust")(IMAGE)


def test_the_models_attributes_are_the_defaults():
    predictor = load(scoring="biased")
    head = predictor.model.roi_heads.relation
    head.scoring, head.strength, head.other_scorings = "dlfe", 0.4, ["held-out"]
    assert predictor(IMAGE) == load(scoring="dlfe", strength=0.4)(IMAGE)
    assert list(predictor.run(IMAGE).relations.predicate_scores) == ["dlfe", "held-out"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"scoring": "dlfee"}, "unknown scoring 'dlfee'"), ({"strength": -1}, "between 0 and 3")],
)
def test_a_calls_options_are_checked(options, message):
    with pytest.raises(InputError, match=message):
        load()(IMAGE, **options)


def test_a_scoring_that_the_weights_lack_is_refused_in_a_call():
    with pytest.raises(InputError, match="the weights lack what 'dlfe' scoring needs"):
        SceneGraphPredictor.pretrained()(None, RIDER_BOXES, RIDER_LABELS, scoring="dlfe")


def test_precision_and_the_screen_are_options_too():
    model = tiny_model("predcls")
    inputs = as_test_input(model, random_input(6))
    options = CallOptions(precision=torch.bfloat16, screen=PairScreen(9))
    opts = ("TEST.FAST", True, "TEST.FAST_PAIRS", 9, "TEST.PRECISION", "bfloat16")
    (expected,) = predict(tiny_model("predcls", *opts), [inputs])
    assert_same_graph(*predict(model, [inputs | {"options": options}]), expected, tolerance=0)
    assert len(predict(model, [inputs])[0].relations.pairs) == 30
    with pytest.raises(InputError, match="same precision"):
        predict(model, [inputs, inputs | {"options": options}])


def test_wrapping_a_trainers_model_leaves_its_test_whole(world, tmp_path):
    trainer = SceneGraphTrainer(run_config(world, tmp_path, "sgdet"))
    trainer.train()
    (before,) = trainer.test().values()
    predictor = SceneGraphPredictor(trainer.cfg, trainer.model, load().vocabulary)
    assert list(predictor.run(IMAGE).relations.predicate_scores) == ["dlfe"]
    assert len(before) > 2
    (after,) = trainer.test().values()
    assert list(after) == list(before)


def test_tensor_float_comes_back_only_when_the_last_call_ends(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    first, second = without_tensor_float(), without_tensor_float()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert not torch.backends.cudnn.allow_tf32
    second.__exit__(None, None, None)
    assert torch.backends.cudnn.allow_tf32
