import math

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances

from sgg_d2 import InputError, SceneGraphEvaluator
from sgg_d2.data import load_dataset
from sgg_d2.data.annotations import Annotations, make_record, record_arrays
from sgg_d2.data.formats.vg150 import PREDICATES_BY_FREQUENCY
from sgg_d2.evaluation.protocol import order_by_frequency
from sgg_d2.evaluation.report import format_results
from sgg_d2.modeling.relation.ranking import all_pairs
from sgg_d2.structures import Relations, Vocabulary
from tests.support import tiny_config

VOCABULARY = Vocabulary(("man", "horse"), ("on", "riding"))
BOXES = [[5, 5, 5, 9], [0, 0, 20, 20], [30, 0, 60, 20]]  # The mapper would leave out the first.


def dataset(*relations_of_each_image):
    records = [
        make_record("x", number, (99, 99), BOXES, [0, 0, 1], relations, exif=True)
        for number, relations in enumerate(relations_of_each_image)
    ]
    return Annotations(records, VOCABULARY)


def output(boxes, labels, pairs, **by_scoring):
    instances = Instances((99, 99), pred_boxes=Boxes(torch.tensor(boxes)))
    instances.pred_classes, instances.scores = torch.tensor(labels), torch.ones(len(labels))
    scores = {name: torch.tensor(rows) for name, rows in by_scoring.items()}
    pairs = torch.as_tensor(pairs)
    instances.relations = Relations(len(labels), pairs, pairs[:, 0] * 0, None, scores)
    return {"instances": instances}


def evaluate(evaluator, num_images):
    prediction = output(
        BOXES[1:], [0, 1], [[0, 1]], biased=[[0.6, 0.3, 0.1]], dlfe=[[0.7, 3.0, 0.1]]
    )
    inputs = [{"image_id": i, "given_positions": np.array([1, 2])} for i in range(num_images)]
    evaluator.process(inputs, [prediction] * num_images)
    return evaluator.evaluate()


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_each_scoring_is_scored_with_indices_that_fit_the_record(task):
    results = evaluate(SceneGraphEvaluator(dataset([[1, 2, 1]], []), task=task), 2)
    figures = ("R@20", "ng-R@20", "mR@20", "A@20", "R@20-riding", "R@20-on")
    assert [results["biased"][key] for key in figures] == [0, 100, 0, 0, 0, 0]
    assert [results["dlfe"][key] for key in figures] == [100, 100, 50, 100, 100, 0]
    assert results["images"] == {"scored": 1, "skipped": 1}
    assert "1 scored, 1 skipped" in format_results(results)


def test_cutoffs_may_follow_a_config():
    data = dataset([[1, 2, 1]])
    evaluator = SceneGraphEvaluator(tiny_config("predcls"), data, training=data, cutoffs=[2, 1])
    figures = evaluate(evaluator, 1)["biased"]
    assert [figures.get(f"ng-R@{k}") for k in (1, 2, 20)] == [0, 100, None]


def test_zero_shot_triplets_come_from_training_or_from_a_file(tmp_path):
    def zero_shot_recall(*opts):
        cfg, test = tiny_config("predcls", *opts), dataset([[1, 2, 0], [1, 2, 1]])
        return evaluate(SceneGraphEvaluator(cfg, test, training=dataset([[1, 2, 0]])), 1)["dlfe"][
            "zR@20"
        ]

    path = tmp_path / "unseen.json"
    assert zero_shot_recall() == 100
    path.write_text('[["man", "on", "horse"]]')
    assert zero_shot_recall("TEST.ZERO_SHOT_TRIPLETS", path) == 0
    path.write_text("[]")
    assert math.isnan(zero_shot_recall("TEST.ZERO_SHOT_TRIPLETS", path))
    path.write_text('[["man", "on", "hrose"]]')
    with pytest.raises(InputError, match=r"unseen.json: triplet 0: unknown class 'hrose'"):
        zero_shot_recall("TEST.ZERO_SHOT_TRIPLETS", path)


def test_vg150_has_the_groups_of_the_paper():
    names = tuple(sorted(PREDICATES_BY_FREQUENCY))
    order = [index + 1 for index in order_by_frequency(Vocabulary((), names), None)]
    assert sorted(order[:15]) == [1, 8, 20, 21, 22, 23, 29, 30, 31, 38, 40, 43, 48, 49, 50]
    assert sorted(order[35:]) == [2, 3, 15, 17, 18, 26, 27, 28, 32, 34, 36, 37, 39, 42, 45]


def test_the_counting_baseline_on_real_data(real_data):
    opts = ("DATASETS.TRAIN", f"{real_data}/vrd1k:train", "TEST.COUNTING_BASELINE", True)
    opts += ("MODEL.ROI_HEADS.NUM_CLASSES", 100, "MODEL.RELATION_HEAD.NUM_PREDICATES", 70)
    name = f"{real_data}/vrd1k:test"
    evaluator = SceneGraphEvaluator(tiny_config("predcls", *opts), name)
    for record in load_dataset(name).records:
        boxes, labels, _ = record_arrays(record)
        evaluator.process([record], [output(boxes, labels, all_pairs(len(labels), "cpu"))])
    # An independent implementation gives 49.0; ties between equal counts move it a little.
    assert evaluator.evaluate()["counting"]["R@50"] == pytest.approx(49.0, abs=0.7)
