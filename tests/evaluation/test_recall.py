import json
import math
import pickle
import subprocess
import sys
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from sgg_d2.errors import InputError
from sgg_d2.evaluation import SceneGraphRecall

FIXTURES = Path(__file__).parents[1] / "fixtures" / "evaluator"
OFFSETS = {
    "gt_boxes": "gt_object_offsets",
    "gt_labels": "gt_object_offsets",
    "gt_relations": "gt_relation_offsets",
    "pred_boxes": "pred_object_offsets",
    "pred_labels": "pred_object_offsets",
    "pred_scores": "pred_object_offsets",
    "pred_pairs": "pred_pair_offsets",
    "pred_predicate_scores": "pred_pair_offsets",
}
every_task = pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])


@cache
def arrays(task):
    with np.load(FIXTURES / f"{task}.npz") as file:
        data = dict(file)
    data["pred_predicate_scores"] = data["pred_predicate_scores"][:, :-1]  # The background.
    return data


def images(task):
    data = arrays(task)
    columns = [np.split(data[name], data[offsets][1:-1]) for name, offsets in OFFSETS.items()]
    return [dict(zip(OFFSETS, image, strict=True)) for image in zip(*columns, strict=True)]


def scored(task, images):
    data = arrays(task)
    metric = SceneGraphRecall(50, task, data["zero_shot_triplets"], data["predicates_by_frequency"])
    for image in images:
        metric.update(**image)
    return metric


def reference(task):
    expected = json.loads((FIXTURES / f"{task}.expected.json").read_text())
    return expected["empty_predictions_count_as_zero"]


def expected_figures(task):
    expected = reference(task)
    figures = {key: 100 * value for key, value in expected["metrics"].items() if value is not None}
    for key, recalls in expected["per_class"].items():
        recall, mean_recall = figures[key.replace("mR", "R")], figures[key]
        figures[key.replace("mR", "F")] = 2 * recall * mean_recall / (recall + mean_recall)
        ordered = 100 * np.array(recalls)[arrays(task)["predicates_by_frequency"]]
        figures[f"head-{key}"] = ordered[:15].mean()
        figures[f"middle-{key}"] = ordered[15:35].mean()
        figures[f"tail-{key}"] = ordered[35:].mean()
    return pytest.approx(figures, abs=1e-9, rel=0)


def shuffled(image, seed=0):
    order = np.random.default_rng(seed).permutation(len(image["pred_pairs"]))
    return image | {name: image[name][order] for name in ("pred_pairs", "pred_predicate_scores")}


def small_image(**changes):
    """Two objects and one relation out of three predicates, predicted correctly."""
    boxes = [[0, 0, 10, 10], [20, 20, 40, 40]]
    return {
        "gt_boxes": boxes,
        "gt_labels": [4, 7],
        "gt_relations": [[0, 1, 2]],
        "pred_boxes": boxes,
        "pred_labels": [4, 7],
        "pred_scores": [0.9, 0.8],
        "pred_pairs": [[0, 1]],
        "pred_predicate_scores": [[0.1, 0.2, 0.7]],
    } | changes


@every_task
def test_agrees_with_the_reference(task):
    figures = scored(task, images(task)).compute()
    assert figures == expected_figures(task)
    assert {type(value) for value in figures.values()} == {float}


@every_task
def test_sorts_for_itself(task):
    assert scored(task, map(shuffled, images(task))).compute() == expected_figures(task)


@every_task
def test_per_predicate_agrees_with_the_reference(task):
    assert scored(task, images(task)).per_predicate() == {
        key.replace("mR", "R"): pytest.approx(100 * np.array(recalls), abs=1e-9, rel=0)
        for key, recalls in reference(task)["per_class"].items()
    }


@every_task
def test_pickled_shares_merge_into_the_whole(task):
    metric = scored(task, [])
    for rank in range(3):
        metric.merge(pickle.loads(pickle.dumps(scored(task, images(task)[rank::3]))))
    assert metric.compute() == expected_figures(task)
    assert (metric.num_scored, metric.num_skipped) == (65, 1)


@pytest.mark.parametrize(
    "change", [{"num_predicates": 4}, {"task": "sgcls"}, {"zero_shot_triplets": [[0, 0, 0]]}]
)
def test_refuses_to_merge_other_settings(change):
    with pytest.raises(InputError, match=next(iter(change))):
        SceneGraphRecall(3).merge(SceneGraphRecall(**{"num_predicates": 3} | change))


def test_state_does_not_grow():
    few, many = (scored("sgdet", images("sgdet")[:count]) for count in (2, 66))
    assert len(pickle.dumps(few)) == len(pickle.dumps(many))


def test_ties_do_not_depend_on_row_order():
    pairs = np.array(list(permutations(range(15), 2)))
    image = {
        "gt_boxes": [[0, 0, 9, 9]] * 15,
        "gt_labels": range(15),
        "gt_relations": [[*pair, 0] for pair in pairs[::2]],
        "pred_pairs": pairs,
        "pred_predicate_scores": np.ones((len(pairs), 50)),
    }
    first, *others = (scored("predcls", [shuffled(image, seed)]).compute() for seed in range(4))
    assert first["R@100"] == pytest.approx(100 * 50 / 105)
    np.testing.assert_equal(others, [first] * 3)


@pytest.mark.parametrize("empty", [[], [[]], np.zeros((0, 7)), np.zeros((0, 4), object)])
def test_silence_scores_zero_and_unannotated_images_are_skipped(empty):
    metric = SceneGraphRecall(3, "sgcls")
    metric.update(**small_image(**{name: empty for name in OFFSETS if name.startswith("pred")}))
    assert metric.compute()["F@20"] == 0
    metric.update(**small_image())
    metric.update(**small_image(gt_relations=empty))
    metric.update(**dict.fromkeys(OFFSETS, empty))
    assert (metric.num_scored, metric.num_skipped) == (2, 2)
    assert metric.compute()["R@20"] == metric.compute()["A@20"] == 50


@pytest.mark.parametrize(
    ("triplets", "expected"), [(None, math.nan), ([[7, 2, 4]], math.nan), ({(4, 2, 7)}, 100)]
)
def test_zero_shot_recall_needs_a_zero_shot_relation(triplets, expected):
    metric = SceneGraphRecall(3, zero_shot_triplets=triplets)
    metric.update(**small_image())
    assert metric.compute()["zR@20"] == pytest.approx(expected, nan_ok=True)


@pytest.mark.filterwarnings("error")
def test_everything_is_undefined_after_reset():
    metric = scored("predcls", images("predcls")[:3])
    metric.reset()
    assert (metric.num_scored, metric.num_skipped) == (0, 0)
    assert np.isnan(list(metric.compute().values())).all()
    assert np.isnan(list(metric.per_predicate().values())).all()


@pytest.mark.filterwarnings("error")
def test_an_empty_frequency_group_is_undefined():
    metric = SceneGraphRecall(2, predicates_by_frequency=[1, 0])
    metric.update(**small_image(gt_relations=[[0, 1, 1]], pred_predicate_scores=[[0, 1]]))
    groups = [metric.compute()[f"{group}-mR@20"] for group in ("head", "middle", "tail")]
    np.testing.assert_equal(groups, [100, math.nan, 0])


def test_warns_once_of_repeated_pairs(caplog):
    metric = SceneGraphRecall(3)
    metric.update(**small_image(pred_pairs=[[0, 1], [1, 0]], pred_predicate_scores=np.eye(3)[:2]))
    assert not caplog.records
    for _ in range(2):
        metric.update(**small_image(pred_pairs=[[0, 1]] * 3, pred_predicate_scores=np.eye(3)))
    assert ["more than once" in message for message in caplog.messages] == [True]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("gt_boxes", [0, 0, 10, 10], r"shape \(n, 4\)"),
        ("gt_boxes", [[0, 0, 10, 10], [0, 0]], "array of numbers"),
        ("gt_labels", [4], r"shape \(2,\)"),
        ("gt_labels", ["man", "horse"], "array of numbers"),
        ("gt_relations", [[0, 2, 1]], "2 objects"),
        ("gt_relations", [[0, 1, 3]], "3 predicates"),
        ("gt_relations", [[0, 1, math.nan]], "whole numbers"),
        ("pred_boxes", None, "missing"),
        ("pred_boxes", [[0, 0, 1, 1e300]] * 2, "finite"),
        ("pred_labels", [4, 7.5], "whole numbers"),
        ("pred_scores", 1.0, "shape"),
        ("pred_scores", [1, math.inf], "finite"),
        ("pred_pairs", [[0, 2]], "2 objects"),
        ("pred_pairs", [[0, -1]], "from 0"),
        ("pred_predicate_scores", [], r"shape \(1, 3\)"),
        ("pred_predicate_scores", [[0.5, 0.5]], r"shape \(1, 3\)"),
        ("pred_predicate_scores", [[0.25] * 4], "drop the background column"),
        ("pred_predicate_scores", [[0, math.nan, 1]], "finite"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(name, value, complaint):
    metric = SceneGraphRecall(3)
    metric.update(**small_image())
    before = pickle.dumps(metric)
    with pytest.raises(InputError, match=f"^{name} .*{complaint}"):
        metric.update(**small_image(**{name: value}))
    assert pickle.dumps(metric) == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_predicates", 0),
        ("task", "detection"),
        ("zero_shot_triplets", [[0, 1]]),
        ("zero_shot_triplets", [[0, 3, 0]]),
        ("predicates_by_frequency", [0, 1]),
        ("predicates_by_frequency", [0, 1, 1]),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(InputError, match=name):
        SceneGraphRecall(**{"num_predicates": 3, name: value})


def test_needs_only_numpy():
    program = f"""
import sys
from sgg_d2.evaluation import SceneGraphRecall
metric = SceneGraphRecall(3)
metric.update(**{small_image()})
print(metric.compute()["R@20"], *{{"torch", "detectron2", "pycocotools"}} & set(sys.modules))
"""
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True)
    assert output.split() == ["100.0"]
