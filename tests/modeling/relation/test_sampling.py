from collections import Counter

import pytest
import torch

from sgg_d2.modeling.relation.sampling import (
    PairSampler,
    draw_one_predicate_per_pair,
    match_detections,
)
from sgg_d2.structures import Relations

BACKGROUND = 9


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def split(sample):
    rows = list(zip(map(tuple, sample.pairs.tolist()), sample.labels.tolist(), strict=True))
    foreground = [row for row in rows if row[1] != BACKGROUND]
    return foreground, sorted(pair for pair, label in rows if label == BACKGROUND)


def test_a_small_image_contributes_every_pair():
    sample = PairSampler(BACKGROUND).sample_given(Relations.from_rows(3, [[0, 1, 4], [0, 1, 4]]))
    assert split(sample) == ([((0, 1), 4)], [(0, 2), (1, 0), (1, 2), (2, 0), (2, 1)])
    assert sample.related.nonzero().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(("annotated", "expected"), [(2, (2, 18)), (9, (5, 15))])
def test_background_fills_the_room_that_foreground_leaves(annotated, expected):
    relations = Relations.from_rows(10, [[i, i + 1, 0] for i in range(annotated)])
    foreground, background = split(PairSampler(BACKGROUND, 20).sample_given(relations))
    assert (len(foreground), len(set(background))) == expected
    assert all(j != i + 1 or i >= annotated for i, j in background)


def test_the_draw_is_uniform_over_distinct_predicates():
    relations = Relations.from_rows(2, [[0, 1, 1]] * 5 + [[0, 1, 2], [0, 1, 3], [1, 0, 4]])
    draws = Counter(tuple(draw_one_predicate_per_pair(relations)[1].tolist()) for _ in range(900))
    assert draws == pytest.approx({(1, 4): 300, (2, 4): 300, (3, 4): 300}, abs=45)


def test_labels_go_by_the_proposal_and_matches_by_the_box():
    proposal_iou = torch.tensor([[0.5, 0.49, 0.6, 0.9], [0.1, 0.1, 0.7, 0.0]])
    box_iou = torch.tensor([[0.8, 0.9, 0.9, 0.5], [0.0, 0.0, 0.6, 0.0]])
    labels, quality = match_detections(proposal_iou, box_iou, torch.tensor([2, 3]), BACKGROUND)
    assert labels.tolist() == [2, BACKGROUND, 3, 2]
    torch.testing.assert_close(quality, torch.tensor([[0.8, 0, 0, 0], [0, 0, 0.6, 0]]))


def test_candidates_are_capped_and_none_of_them_is_background():
    quality = torch.tensor([[0.9, 0.8, 0.7, 0, 0, 0], [0, 0, 0, 0.9, 0.6, 0]])
    is_object = torch.tensor([True] * 5 + [False])
    relations = Relations.from_rows(2, [[0, 1, 4]])
    foreground, background = split(
        PairSampler(BACKGROUND).sample_detected(relations, quality, is_object)
    )
    candidates = {(i, j) for i in range(3) for j in (3, 4)}
    assert len(foreground) == len({pair for pair, _ in foreground} & candidates) == 4
    assert set(background) == {(i, j) for i in range(5) for j in range(5) if i != j} - candidates


def test_candidates_are_drawn_in_proportion_to_their_overlap():
    quality = torch.tensor([[0.9, 0.6, 0], [0, 0, 1.0]])
    sampler, relations = (
        PairSampler(BACKGROUND, pairs_per_relation=1),
        Relations.from_rows(2, [[0, 1, 4]]),
    )
    everyone = torch.ones(3, dtype=torch.bool)
    subjects = [
        sampler.sample_detected(relations, quality, everyone).pairs[0, 0] for _ in range(1000)
    ]
    assert subjects.count(0) == pytest.approx(600, abs=45)
