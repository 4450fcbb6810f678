import numpy as np
import pytest

from sgg_d2.evaluation import SceneGraphRecall
from sgg_d2.evaluation.bootstrap import BootstrapRecall, draw_resamples, standard_error

SETTINGS = 6, "predcls", [[0, 1, 1], [1, 0, 0]], range(6)


def random_image(seed):
    random = np.random.default_rng(seed)
    corners = np.arange(8)[:, None] * [10, 0, 10, 0] + [0, 0, 5, 5]
    pairs = np.argwhere(~np.eye(8, dtype=bool))
    annotated = random.choice(pairs, 5)
    return {
        "gt_boxes": corners,
        "gt_labels": random.integers(2, size=8),
        "gt_relations": np.column_stack([annotated, random.integers(5, size=5)]),
        "pred_pairs": pairs,
        "pred_predicate_scores": random.random((len(pairs), 6)),
    }


def metric_of(kind, seeds):
    metric = kind(*SETTINGS)
    for seed in seeds:
        metric.update(**random_image(seed))
    return metric


def test_a_resample_scores_as_its_images_would():
    metric = metric_of(BootstrapRecall, range(4))
    metric.merge(metric_of(BootstrapRecall, range(4, 9)))
    weights = draw_resamples(9, 3)
    assert weights[0].tolist() == [1] * 9
    resampled = metric.resampled(weights)
    for row, counts in enumerate(weights.astype(int)):
        expected = metric_of(SceneGraphRecall, np.repeat(range(9), counts)).compute()
        expected = {key: value for key, value in expected.items() if not key.startswith("A@")}
        figures = {key: values[row] for key, values in resampled.items()}
        assert figures == pytest.approx(expected, rel=1e-5, nan_ok=True)


def test_the_error_of_recall_is_that_of_a_mean():
    recalls = [metric_of(SceneGraphRecall, [seed]).compute()["R@50"] for seed in range(40)]
    resampled = metric_of(BootstrapRecall, range(40)).resampled(draw_resamples(40, 4000))
    expected = np.std(recalls) / np.sqrt(40)
    assert standard_error(resampled["R@50"]) == pytest.approx(expected, rel=0.05)
