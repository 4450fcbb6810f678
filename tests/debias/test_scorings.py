"""The scorings that need no training step, against worked examples."""

import numpy as np
import pytest
import torch

from sgg_d2.debias import (
    TDE,
    DefectiveTrainEst,
    HeldOut,
    LogitAdjustment,
    PairPredictions,
    TrainEst,
)
from sgg_d2.debias.frequencies import shrunk_means
from sgg_d2.structures.scored_image import ScoredImage

ONE_PAIR = PairPredictions.from_probabilities(torch.tensor([[0.4, 0.2, 0.1, 0.1, 0.2]]))


def image(relations, pairs, probabilities, labels=(7, 8), overlaps=None):
    """Two annotated objects, labelled 7 and 8."""
    return ScoredImage(
        *(None, np.array([7, 8]), np.array(relations), None, np.array(labels), None),
        pairs=np.array(pairs),
        predicate_scores={"biased": np.array(probabilities, dtype=np.float32)},
        overlaps=None if overlaps is None else np.array(overlaps, dtype=bool),
    )


def test_given_boxes_give_one_example_for_each_distinct_relation_whatever_their_labels():
    scored = image(
        [[0, 1, 0], [0, 1, 0], [0, 1, 1], [1, 0, 1]],
        [[1, 0], [0, 1]],
        [[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]],
        labels=(1, 1),
    )
    for scoring in (TrainEst(2), HeldOut(2)):
        np.testing.assert_allclose(scoring.measure(scored), [[0.5, 0.3 + 0.2], [1, 2]], rtol=1e-6)
    assert not DefectiveTrainEst(2).measure(scored).any()


def test_only_train_est_skips_an_image_with_a_pair_that_was_not_scored():
    scored = image([[0, 1, 0], [0, 0, 1]], [[0, 1]], [[0.5, 0.25, 0.25]])
    assert not TrainEst(2).measure(scored).any()
    assert HeldOut(2).measure(scored).tolist() == [[0.5, 0], [1, 0]]


def test_the_defect_counts_successes_and_ignores_the_objects_label():
    # Detections: the subject, the object twice, the object with a wrong label, and a stray box.
    scored = image(
        [[0, 1, 1]],
        [[0, 1], [0, 2], [0, 3], [0, 4], [1, 0]],
        [[0.5, 0.1, 0.4], [0.2, 0.3, 0.5], [0.1, 0.6, 0.3], [0, 0.9, 0.1], [0, 0.8, 0.2]],
        labels=[7, 8, 8, 9, 8],
        overlaps=[[1, 0], [0, 1], [0, 1], [0, 1], [0, 0]],
    )
    np.testing.assert_allclose(TrainEst(2).measure(scored), [[0, 0.1 + 0.3], [0, 2]], rtol=1e-6)
    np.testing.assert_allclose(
        DefectiveTrainEst(2).measure(scored), [[0, 0.3 + 0.6], [0, 2]], rtol=1e-6
    )


def test_train_est_fills_with_the_upper_median_lifts_the_smallest_and_renormalises():
    sums = torch.tensor([[1.0, 0.1, 0, 0], [2, 1, 0, 0]])
    as_published, as_described = TrainEst(4), TrainEst(4, lift_smallest=False, renormalize=False)
    as_published.fit(sums)
    as_described.fit(sums)
    assert as_published.label_frequencies.tolist() == pytest.approx([0.5, 0.1, 0.5, 0.5, 1])
    assert as_described(ONE_PAIR)[0].tolist() == pytest.approx([0.8, 2, 0.2, 0.2, 0.2])
    assert as_published(ONE_PAIR)[0].tolist() == pytest.approx(np.array([8, 4, 2, 2, 2]) / 18)
    halfway = np.array([0.4, 0.2, 0.1, 0.1, 0.2]) / np.sqrt([0.5, 0.5, 0.5, 0.5, 1])
    assert as_published.score(ONE_PAIR, 0.5)[0].tolist() == pytest.approx(halfway / halfway.sum())


def test_held_out_means_lean_on_a_weighted_line():
    totals, examples = np.array([20, 1.2, 0.01, 0]), np.array([40, 9, 1, 0])
    counts = np.array([400, 80, 6, 2])
    x, known = np.log(counts + 1), slice(0, 3)
    line = np.polyfit(
        x[known], np.log(totals[known] / examples[known]), 1, w=examples[known] ** 0.5
    )
    expected = (totals + 5 * np.exp(np.polyval(line, x))) / (examples + 5)

    scoring = HeldOut(4)
    scoring.start_from(torch.tensor(counts), 0)
    scoring.fit(torch.tensor(np.array([totals, examples])))
    assert scoring.label_frequencies.tolist() == pytest.approx([*expected, 1], rel=1e-5)
    assert scoring(ONE_PAIR)[0, 1].item() == pytest.approx(0.2 / (expected[1] + 1e-5), rel=1e-5)


def test_one_measured_predicate_lends_its_mean_to_all():
    sums = torch.tensor([[0.6, 0], [2, 0]])
    assert shrunk_means(sums, torch.tensor([5, 1]), 5).tolist() == pytest.approx([0.3, 0.3])


def test_logit_adjustment_divides_by_a_power_of_the_counts():
    scoring = LogitAdjustment(4)
    assert not scoring.is_ready
    scoring.start_from(torch.tensor([99.0, 3, 0, 15]), 0)
    expected = [0.4 / 10, 0.2 / 2, 0.1, 0.1 / 4, 0.2]
    assert scoring.score(ONE_PAIR, 0.5)[0].tolist() == pytest.approx(expected)


def test_the_strength_of_an_effect_moves_between_the_logits():
    logits, seen, averaged = torch.tensor([[[2.0, 0, 1]], [[1, 1, 0]], [[3, 0, 0]]])
    pairs = PairPredictions(lambda: logits, lambda _, is_averaged: [seen, averaged][is_averaged])
    expected = (0.75 * logits + 0.25 * (seen - averaged)).softmax(dim=1)
    torch.testing.assert_close(TDE(2).score(pairs, 0.25), expected)
