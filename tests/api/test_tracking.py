import numpy as np
import pytest
import torch

from sgg_d2.api.smoothing import SteadyValues
from sgg_d2.api.tracking import ObjectTracker, checked_ids
from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject


def at(x, label="cup", size=40):
    return GraphObject((x, 0, x + size, size), label)


def test_ids_run_from_left_to_right_and_follow_moving_boxes_in_any_order():
    tracker = ObjectTracker()
    assert tracker.update([at(200), at(0), at(50)], 0) == [3, 1, 2]
    for frame in range(1, 20):
        assert tracker.update([at(x + 15 * frame) for x in (50, 200, 0)], frame) == [2, 3, 1]


def test_an_id_survives_missed_frames_and_a_flickering_label_but_is_never_used_again():
    tracker = ObjectTracker()
    frames = {0: [at(0)], 1: [], 2: [], 3: [at(2, "mug")], 4: [at(0)], 35: [], 36: [at(0)]}
    ids = [tracker.update(objects, frame) for frame, objects in frames.items()]
    assert ids == [[1], [], [], [1], [1], [], [2]]


def test_the_label_decides_between_boxes_in_one_place():
    tracker = ObjectTracker()
    assert tracker.update([at(0, "man"), at(3, "coat")], 0) == [1, 2]
    assert tracker.update([at(3, "man"), at(0, "coat")], 1) == [1, 2]
    assert tracker.update([at(30, "dog")], 2) == [3]


def test_made_ids_keep_clear_of_given_ones():
    tracker = ObjectTracker()
    assert tracker.update([at(0), at(100)], 0, [1, None]) == [1, "new-1"]
    assert tracker.update([at(0), at(100), at(300)], 1, [None, None, 2]) == [1, "new-1", 2]


def test_ids_are_distinct_scalars():
    assert checked_ids(torch.tensor([4, 2])) == [4, 2]
    assert checked_ids([np.int64(1), "1", None, None, 0.5]) == [1, "1", None, None, 0.5]
    for ids, message in [([3, 3], "2 objects have"), ([[1]], "an id"), ([np.nan], "an id")]:
        with pytest.raises(InputError, match=message):
            checked_ids(ids)


def shown(values, step=1):
    steady = SteadyValues(3)
    updates = enumerate(torch.tensor(values, dtype=torch.float32).reshape(-1, 1, 1))
    return [steady.update(["a"], value, step * number).item() for number, value in updates]


def test_a_value_is_held_until_all_remembered_ones_have_left_it_and_then_is_their_mean():
    assert shown([10, 12, 9, 11, 50, 10, 30, 31, 35, 33]) == [10] * 8 + [32, 32]


def test_a_slow_drift_with_jitter_is_never_held_outside_the_remembered_values():
    values = (np.arange(200) // 4 + np.random.default_rng(0).integers(0, 9, 200)).tolist()
    for number, value in enumerate(shown(values)):
        remembered = values[max(number - 2, 0) : number + 1]
        assert min(remembered) <= value <= max(remembered)


def test_frames_from_30_back_are_forgotten():
    assert shown([10, 30, 32, 50], step=15) == [10, 10, 31, 41]
    assert shown([10, 30, 32, 50], step=30) == [10, 30, 32, 50]


def test_values_that_are_held_together_are_let_go_together():
    steady = SteadyValues(2, together=True)
    for frame, values in enumerate([[0, 5], [10, 4], [12, 8]]):
        last = steady.update("ab", torch.tensor(values).float()[:, None], frame)
    assert last.tolist() == [[11], [6]]


def test_a_best_predicate_is_let_go_once_no_remembered_frame_has_it():
    steady, rows = SteadyValues(2, rivals=slice(-1)), [[4, 3, 9], [1, 2, 9], [7, 8, 9]]
    updates = enumerate(torch.tensor(rows, dtype=torch.float32)[:, None])
    shown = [steady.update("a", row, frame)[0].tolist() for frame, row in updates]
    assert shown == [[4, 3, 9], [4, 3, 9], [4, 5, 9]]
