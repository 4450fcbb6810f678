"""Steps in which ranks, or passes, have different losses."""

import pytest
import torch
from detectron2.utils.events import EventStorage

from sgg_d2.engine.stepping import Stepper
from tests.topic import support as topic
from tests.uneven_ranks import Branches, in_two_ranks, step_uneven_ranks


def test_a_batch_without_any_loss_changes_nothing():
    model = Branches()
    optimizer = torch.optim.SGD(model.parameters(), 1, weight_decay=0.5)
    stepper = Stepper(model, [[""], [""], ["a"]], optimizer, precision=torch.float16)
    with EventStorage() as storage:
        for _ in range(3):
            stepper.step()
    assert [loss for loss, _ in storage.history("total_loss").values()] == [0, 0, 1]
    assert [weight.item() for weight in model.parameters()] == [-0.5, 1]


def test_ranks_with_different_losses_take_the_same_step(tmp_path):
    first, second = in_two_ranks(step_uneven_ranks, tmp_path)
    torch.testing.assert_close(first, second, atol=0, rtol=0)

    # Each weight is its own loss, so it falls by the share of the four passes that have that loss.
    assert first["weights"] == [[0.5, 0.5], [0.25, 0.25], [0.25, 0.0]]
    assert first["totals"] == [1, 0.25, 0.0625]

    alone = topic.tiny_model()([topic.random_input(3)])
    for name in ("loss_caption", "loss_sentence"):
        assert first["topic_losses"][name] == pytest.approx(alone[name].item() / 2)
