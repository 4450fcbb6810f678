import pytest
import torch

from sgg_d2 import SceneGraphPredictor
from sgg_d2.modeling.relation.screening import PairScreen
from tests.support import (
    HEAD,
    PREDICTORS,
    TASKS,
    as_test_input,
    assert_same_graph,
    predict,
    random_input,
    scores_by_pair,
    tiny_model,
)

FAST = ("TEST.FAST", True, "TEST.PRECISION", "float32", "TEST.FAST_PAIRS")


def run(model, num_objects=6):
    return predict(model, [as_test_input(model, random_input(num_objects))])[0]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("predictor", PREDICTORS)
def test_a_low_precision_gives_nearly_the_same_float32_scores(predictor, precision):
    exact = scores_by_pair(run(tiny_model("predcls", *PREDICTORS[predictor])))
    model = tiny_model("predcls", *PREDICTORS[predictor], "TEST.PRECISION", precision)
    rounded = scores_by_pair(run(model))
    torch.testing.assert_close(rounded, exact, atol=0.02, rtol=0)
    assert not torch.equal(rounded[0, 1], exact[0, 1])


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("num_objects", [0, 1, 6])
def test_fast_runs_in_every_task(task, num_objects):
    found = run(tiny_model(task, "TEST.FAST", True, "TEST.FAST_PAIRS", 7), num_objects)
    assert len(found.relations.pairs) == min(7, len(found) * (len(found) - 1))
    assert found.pred_boxes.tensor.dtype == found.scores.dtype == torch.float32


@pytest.mark.parametrize("predictor", PREDICTORS)
@pytest.mark.parametrize("budget", [1, 2, 50, 131])
def test_the_screen_spends_its_budget_and_lists_exact_scores(predictor, budget):
    exact = scores_by_pair(run(tiny_model("predcls", *PREDICTORS[predictor]), 12))
    model, spent = tiny_model("predcls", *PREDICTORS[predictor], *FAST, budget), []
    unions = model.roi_heads.relation.union_features
    unions.register_forward_hook(lambda *call: spent.append(len(call[2])))
    listed = scores_by_pair(run(model, 12))
    assert len(listed) == sum(spent) == budget
    torch.testing.assert_close(listed, {pair: exact[pair] for pair in listed})


def test_an_image_within_the_budget_is_not_screened():
    assert_same_graph(run(tiny_model("predcls", *FAST, 30)), run(tiny_model("predcls")))


def test_tde_computes_no_union_features_and_so_lists_every_pair():
    model = tiny_model("predcls", *PREDICTORS["Causal"], HEAD + "SCORING", "tde", *FAST, 5)
    head = model.roi_heads.relation
    head.other_scorings = ()
    head.union_features.register_forward_hook(lambda *_: pytest.fail("computed"))
    assert len(run(model).relations.pairs) == 30


def test_a_rare_predicate_gets_its_candidates_however_low_they_score():
    estimates = torch.zeros(100, 2)
    estimates[:50, 0] = torch.linspace(0.5, 1, 50)
    estimates[[70, 80], 1] = 1e-9
    chosen = PairScreen(10, reserved=0.4).best(estimates, 10)
    assert sorted(chosen.tolist()) == [*range(42, 50), 70, 80]


def test_prediction_is_exact_unless_asked_whatever_training_was_tested_with(trained, tmp_path):
    contents = torch.load(trained("predcls") / "model_final.pth")
    config = contents["sgg_d2"]["config"]
    config = config.replace("FAST: false", "FAST: true").replace(
        "PRECISION: ''", "PRECISION: float16"
    )
    contents["sgg_d2"]["config"] = config
    torch.save(contents, tmp_path / "model.pth")
    settings = [{}, {"precision": "bfloat16"}, {"fast": True, "precision": "float32"}]
    models = [
        SceneGraphPredictor.from_checkpoint(tmp_path / "model.pth", **x).model for x in settings
    ]
    assert [x.precision for x in models] == [torch.float32, torch.bfloat16, torch.float32]
    assert [x.roi_heads.relation.screen.num_pairs > 0 for x in models] == [False, False, True]
