import numpy as np
import pytest

from sgg_d2.audit.runs import _tilt, find_runs


def runs_in(predicates, looks):
    """Finds the runs of images with one relation each, which fits the predicate in `looks`."""
    fits = np.where(looks[:, None] == np.arange(looks.max() + 1), 1.0, -2.0)
    ranks, is_trusted = {"record": np.arange(len(looks))}, np.ones(len(looks), bool)
    found = find_runs(predicates, ranks, {"record": fits}, is_trusted)
    return sorted((run.first, run.last, run.predicates) for run in found)


def test_the_tilt_of_two_votes_is_their_log_odds():
    # 0.1 * exp(t) + 0.9 * exp(-t) = 1 has the root exp(t) = 9.
    assert _tilt(np.array([1.0] * 10 + [-1.0] * 90)) == pytest.approx(np.log(9), abs=1e-3)


def test_two_runs_are_not_joined_over_a_shorter_gap():
    looks = np.arange(2000) % 2
    predicates = looks.copy()
    predicates[100:200] ^= 1
    predicates[230:330] ^= 1
    assert runs_in(predicates, looks) == [(100, 199, (0, 1)), (230, 329, (0, 1))]


def test_two_pairs_may_be_exchanged_in_one_stretch():
    looks = np.arange(1000) % 4
    predicates = looks.copy()
    predicates[100:200] ^= 1
    assert runs_in(predicates, looks) == [(100, 197, (0, 1)), (102, 199, (2, 3))]


def test_scenes_in_which_only_one_predicate_looks_odd_are_no_run():
    predicates = np.arange(1000) % 2
    predicates[100:200] = 0
    looks = predicates.copy()
    looks[100:200] = 1
    assert runs_in(predicates, looks) == []


@pytest.mark.parametrize("error_rate", [0.1, 0.3, 0.45])
def test_errors_in_a_random_order_seldom_make_a_run(error_rate):
    random, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        looks = random.integers(0, 2, 300)
        alarms += bool(runs_in(looks ^ (random.random(300) < error_rate), looks))
    assert alarms <= 2
