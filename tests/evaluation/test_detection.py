import json
import math
import pickle
from pathlib import Path

import numpy as np
import pytest

from sgg_d2.errors import InputError
from sgg_d2.evaluation import DetectionAP

FIXTURES = Path(__file__).parents[1] / "fixtures" / "evaluator"
BOX = [0, 0, 9, 9]


def images(task):
    with np.load(FIXTURES / f"{task}.npz") as file:
        data = dict(file)
    if task == "predcls":
        data["pred_labels"] = data["gt_labels"]
        data["pred_scores"] = np.ones(len(data["gt_labels"]))
    columns = [
        np.split(data[name], data[f"{name.split('_')[0]}_object_offsets"][1:-1])
        for name in ("gt_boxes", "gt_labels", "pred_boxes", "pred_labels", "pred_scores")
    ]
    return list(zip(*columns, strict=True))


def scored(images):
    metric = DetectionAP(150)
    for image in images:
        metric.update(*image)
    return metric


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_agrees_with_the_reference_and_prints_nothing(task, capsys):
    expected = json.loads((FIXTURES / f"{task}.expected.json").read_text())["detection"]
    ap50 = scored(images(task)).compute()["AP50"]
    assert ap50 == pytest.approx(100 * expected["mAP50_ids_from_1"], abs=1e-9, rel=0)
    assert capsys.readouterr().out == ""


def test_pickled_shares_merge_into_the_whole():
    whole = images("sgdet")[:20]
    metric = scored(whole[:8])
    metric.merge(pickle.loads(pickle.dumps(scored(whole[8:]))))
    assert metric.compute() == scored(whole).compute()


def test_ap_averages_over_thresholds_with_inclusive_corners():
    # The overlap is 72 of 100 pixels, which passes five of the ten thresholds.
    metric = scored([([BOX], [0], [[0, 0, 8, 7]], [0], [0.5])])
    assert metric.compute() == pytest.approx({"AP50": 100, "AP": 50})


def test_a_detection_in_an_unannotated_image_is_a_false_positive():
    metric = scored([([], [], [BOX], [0], [0.9]), ([BOX], [0], [BOX], [0], [0.5])])
    assert metric.compute()["AP50"] == pytest.approx(50)


def test_no_detections_score_zero():
    assert scored([([BOX], [0], [], [], [])]).compute() == {"AP50": 0, "AP": 0}


@pytest.mark.parametrize("images", [[], [([], [], [BOX], [0], [0.5])]])
def test_undefined_without_annotations(images):
    np.testing.assert_equal(scored(images).compute(), {"AP50": math.nan, "AP": math.nan})


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("gt_labels", ([BOX], [150], [BOX], [0], [1])),
        ("pred_labels", ([BOX], [0], [BOX], [150], [1])),
        ("pred_scores", ([BOX], [0], [BOX], [0], [math.nan])),
    ],
)
def test_bad_input_is_named_and_changes_nothing(name, image):
    metric = DetectionAP(150)
    with pytest.raises(InputError, match=name):
        metric.update(*image)
    assert math.isnan(metric.compute()["AP50"])


def test_refuses_to_merge_other_classes():
    with pytest.raises(InputError, match="num_classes"):
        DetectionAP(3).merge(DetectionAP(4))
