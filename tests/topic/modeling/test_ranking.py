import math

import pytest
import torch

from sgg_d2.modeling.relation.ranking import all_pairs
from sgg_d2.topic.modeling.ranking import PairRanker, attention_loss, pair_attention, pool_attention

# The last row stands for the end of the sentence, which must not count.
ATTENTION = torch.tensor([[0.7, 0.2, 0.1], [0.2, 0.3, 0.5], [0.1, 0.8, 0.1], [0.0, 0.0, 1.0]])
IS_WORD = torch.tensor([True, True, True, False])
IS_NOUN = torch.tensor([True, False, True, False])
PAIRS = all_pairs(3, torch.device("cpu"))


@pytest.mark.parametrize(
    ("pooling", "masked", "gamma", "beta", "divergence"),
    [
        ("max", False, [0.7, 0.8, 0.5], [0.1953, 0.1447, 0.1599], 0.007977),
        ("max", True, [0.7, 0.8, 0.1], [0.2445, 0.1214, 0.1342], 0.052084),
        ("mean", False, [0.3333, 0.4333, 0.2333], [0.1836, 0.1503, 0.1661], 0.003325),
        ("mean", True, [0.4, 0.5, 0.1], [0.2074, 0.1390, 0.1536], 0.015135),
    ],
)
def test_the_worked_example(pooling, masked, gamma, beta, divergence):
    pooled = pool_attention(ATTENTION, IS_WORD, IS_NOUN & masked, pooling)
    target = pair_attention(pooled, PAIRS)
    assert pooled.tolist() == pytest.approx(gamma, abs=5e-5)
    assert target.tolist() == pytest.approx([beta[i + j - 1] for i, j in PAIRS.tolist()], abs=5e-5)
    assert 6 * attention_loss(torch.zeros(6), [target]) == pytest.approx(divergence, abs=1e-6)


def test_the_loss_is_per_pair_and_an_image_with_one_pair_adds_nothing():
    targets = [torch.tensor([0.75, 0.25]), torch.ones(1), torch.zeros(0)]
    expected = (0.75 * math.log(1.5) + 0.25 * math.log(0.5)) / 3
    assert attention_loss(torch.tensor([2.0, 2.0, -9.0]), targets) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ranking", "order", "num_decoded"),
    [
        ("importance", [3, 1, 2, 0], 2),
        ("likelihood", [0, 2, 1, 3], 4),
        ("product", [2, 0, 1, 3], 4),
        ("random", [0, 1, 2, 3], 2),
    ],
)
def test_each_ranking_orders_pairs_and_decodes_no_more_than_it_needs(ranking, order, num_decoded):
    pairs = torch.tensor([[0, 9], [1, 9], [2, 9], [3, 9]])
    likelihoods, decoded = torch.tensor([-1.0, -4.0, -2.0, -9.0]), []

    def write(chosen):
        decoded.extend(chosen[:, 0].tolist())
        return [f"about {row}" for row in chosen[:, 0].tolist()], likelihoods[chosen[:, 0]]

    result = PairRanker(ranking, decoded_pairs=2).rank(pairs, torch.tensor([0.0, 2, 2, 3]), write)
    assert result.pairs[:, 0].tolist() == order
    assert result.sentences == [f"about {row}" for row in order[:2]]
    assert result.log_likelihoods == likelihoods[order[:2]].tolist()
    assert len(decoded) == num_decoded


def test_the_cut_to_900_pairs_is_random_and_the_same_each_time():
    boxes = 100 * torch.rand(31, 4)
    ranker = PairRanker("random", max_pairs=900)
    pairs = ranker.candidates(boxes).tolist()
    assert len(set(map(tuple, pairs))) == 900
    assert pairs == ranker.candidates(boxes.clone()).tolist() != sorted(pairs)
    assert pairs != ranker.candidates(boxes + 5).tolist()
