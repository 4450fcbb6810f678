from functools import partial
from types import SimpleNamespace

import pytest
import torch
from detectron2.utils import comm

from sgg_d2 import DLFEHook
from sgg_d2.debias import DLFE, PairPredictions
from sgg_d2.engine.distributed import launch

# Three predicates, then background.
PROBABILITIES = torch.tensor(
    [[0.5, 0.1, 0.1, 0.3], [0.3, 0.3, 0.2, 0.2], [0.6, 0.2, 0.1, 0.1], [0.1, 0.1, 0.1, 0.7]]
)
LABELS = torch.tensor([0, 0, 1, 3])
# 0.1 * mean(0.5, 0.3) + 0.9 * 0.03;  0.1 * 0.2 + 0.9 * 0.03;  absent;  background.
AFTER_ONE_STEP = [0.067, 0.047, 0.03, 1.0]


def hooked(estimator):
    hook = DLFEHook()
    hook.trainer = SimpleNamespace(model=estimator, _hooks=[hook])
    hook.before_train()
    return hook


def test_update_equals_the_worked_example():
    estimator = DLFE(3)
    hook = hooked(estimator)
    estimator.observe(PROBABILITIES.log(), LABELS)
    assert not estimator.is_ready
    hook.after_step()
    assert estimator.label_frequencies.tolist() == pytest.approx(AFTER_ONE_STEP)

    estimator.observe(PROBABILITIES[1:2].log(), torch.tensor([1]))
    hook.after_step()
    assert estimator.label_frequencies.tolist() == pytest.approx([0.067, 0.0723, 0.03, 1.0])
    assert estimator.num_updates == 2


def test_scores_are_divided_and_not_renormalised():
    estimator = DLFE(3)
    estimator.label_frequencies.copy_(torch.tensor([0.5, 0.1, 0.01, 1.0]))
    expected = [0.5 / 0.50001, 0.1 / 0.10001, 0.1 / 0.01001, 0.3 / 1.00001]
    assert estimator(PairPredictions(PROBABILITIES.log, None))[0].tolist() == pytest.approx(
        expected, rel=1e-6
    )


def test_a_batch_that_is_not_finite_changes_nothing():
    estimator = DLFE(3)
    logits = PROBABILITIES.log()
    logits[2, 0] = torch.nan
    estimator.observe(logits, LABELS)
    hooked(estimator).after_step()
    assert estimator.label_frequencies.tolist() == pytest.approx([0.03, 0.03, 0.03, 1.0])
    assert not estimator.is_ready


def _observe_own_share(folder):
    estimator = DLFE(3)
    share = [slice(0, 1), slice(1, 4)][comm.get_rank()]
    estimator.observe(PROBABILITIES[share].log(), LABELS[share])
    hooked(estimator).after_step()
    torch.save(estimator.label_frequencies, folder / f"{comm.get_rank()}.pth")


def test_two_processes_both_get_the_estimate_of_the_whole_batch(tmp_path):
    launch(partial(_observe_own_share, tmp_path), 2, use_gpus=False)
    for rank in range(2):
        assert torch.load(tmp_path / f"{rank}.pth").tolist() == pytest.approx(AFTER_ONE_STEP)
