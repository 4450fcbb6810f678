from functools import partial
from types import SimpleNamespace

import pytest
import torch
from detectron2.utils import comm

from sgg_d2 import DLFEHook
from sgg_d2.debias import DLFE, PCPL, FirstSightDLFE, Methods, PairPredictions, TrainingPairs
from sgg_d2.engine.launching import launch

# Three predicates, then background.
PROBABILITIES = torch.tensor(
    [[0.5, 0.1, 0.1, 0.3], [0.3, 0.3, 0.2, 0.2], [0.6, 0.2, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]]
)
LABELS = torch.tensor([0, 0, 1, 3])
# 0.1 * mean(0.5, 0.3) + 0.9 * 0.03;  0.1 * 0.2 + 0.9 * 0.03;  absent;  background.
AFTER_ONE_STEP = [0.067, 0.047, 0.03, 1.0]


def batch(rows=slice(None), labels=LABELS, probabilities=PROBABILITIES, num_images=1):
    return TrainingPairs(
        probabilities[rows].log(), labels[rows], probabilities[rows], [None] * num_images
    )


def step(methods, *batches):
    """One optimiser step, as the hook sees it."""
    model = Methods({method.name: method for method in methods})
    hook = DLFEHook()
    hook.trainer = SimpleNamespace(model=model, _hooks=[hook])
    hook.before_train()
    for each in batches:
        model.observe(each)
    hook.after_step()


def test_update_equals_the_worked_example():
    estimator = DLFE(3)
    assert not estimator.is_ready
    step([estimator], batch())
    assert estimator.label_frequencies.tolist() == pytest.approx(AFTER_ONE_STEP)

    step([estimator], batch(slice(1, 2), torch.ones_like(LABELS)))
    assert estimator.label_frequencies.tolist() == pytest.approx([0.067, 0.0723, 0.03, 1.0])
    assert estimator.num_updates == 2


def test_accumulated_batches_make_one_update():
    estimator = DLFE(3)
    step([estimator], batch(slice(0, 1)), batch(slice(1, 1)), batch(slice(1, 4)))
    assert estimator.label_frequencies.tolist() == pytest.approx(AFTER_ONE_STEP)
    assert estimator.num_updates == 1


@pytest.mark.parametrize("strength", [0, 0.5, 1, 1.2])
def test_scores_are_divided_by_a_power_and_not_renormalised(strength):
    estimator = DLFE(3)
    estimator.label_frequencies.copy_(torch.tensor([0.5, 0.1, 0.01, 1.0]))
    divisors = [0.50001, 0.10001, 0.01001, 1.00001]
    expected = [p / c**strength for p, c in zip([0.5, 0.1, 0.1, 0.3], divisors, strict=True)]
    scores = estimator.score(PairPredictions(PROBABILITIES.log), strength)
    assert scores[0].tolist() == pytest.approx(expected, rel=1e-6)


def test_a_batch_that_is_not_finite_changes_nothing():
    estimator, pcpl, spoilt = DLFE(3), PCPL(3, 4), PROBABILITIES.clone()
    centers = pcpl.centers.clone()
    spoilt[2, 0] = torch.nan
    step([estimator, pcpl], batch(probabilities=spoilt))
    assert estimator.label_frequencies.tolist() == pytest.approx([0.03, 0.03, 0.03, 1.0])
    assert not estimator.is_ready
    assert torch.equal(pcpl.centers, centers)


def test_first_sight_stops_measuring_after_one_epoch_and_starts_anew_on_other_data():
    estimator, counts = FirstSightDLFE(3, prior_weight=0), torch.tensor([3.0, 1, 0])
    estimator.start_from(counts, num_images=3)
    step([estimator], batch(slice(0, 1), num_images=2))
    estimator.start_from(counts, num_images=3)  # As on resuming.
    step([estimator], batch(slice(1, 4), num_images=2))
    step([estimator], batch(probabilities=torch.eye(4)[LABELS]))  # Known by heart.
    # Twice the count has twice the mean here, so the line gives 0.1 to the unseen predicate.
    assert estimator.label_frequencies.tolist() == pytest.approx([0.4, 0.2, 0.1, 1])
    estimator.start_from(counts + 1, num_images=3)
    assert not estimator.is_ready


def _states_after(rows):
    torch.manual_seed(comm.get_rank())
    methods = DLFE(3), FirstSightDLFE(3), PCPL(3, 4)
    methods[1].start_from(torch.ones(3), num_images=9)
    step(methods, batch(rows, num_images=2 // comm.get_world_size()))
    return [dict(method.state_dict()) for method in methods]


def _observe_own_share(folder):
    shares = [slice(0, 1), slice(1, 4)], [slice(0, 0), slice(0, 4)]  # Then one has no pair.
    states = [_states_after(by_rank[comm.get_rank()]) for by_rank in shares]
    torch.save(states, folder / f"{comm.get_rank()}.pth")


def test_two_processes_both_get_the_state_of_the_whole_batch(tmp_path):
    launch(partial(_observe_own_share, tmp_path), 2, use_gpus=False)
    alone = _states_after(slice(None))
    assert alone[0]["label_frequencies"].tolist() == pytest.approx(AFTER_ONE_STEP)
    first, second = (torch.load(tmp_path / f"{rank}.pth") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, [alone, alone])
