import threading
from itertools import count, islice

import pytest

from sgg_d2.utils.streams import batches, map_ahead, prefetched


def failing_after(number, error):
    yield from range(number)
    raise error


def test_results_keep_their_order_though_later_ones_finish_first():
    done = [threading.Event() for _ in range(4)]

    def work(number):
        assert number == 3 or done[number + 1].wait(30)
        done[number].set()
        return -number

    assert list(map_ahead(work, range(4), threads=4, ahead=3)) == [0, -1, -2, -3]


@pytest.mark.parametrize(("weight", "num_taken"), [(1, 16), (40, 13), (500, 12)])
def test_an_endless_stream_is_read_only_so_far_ahead(weight, num_taken):
    numbers = count()
    results = map_ahead(abs, numbers, 2, ahead=5, weigh=lambda _: weight, max_weight=80)
    assert list(islice(results, 11)) == list(range(11))
    assert next(numbers) == num_taken


@pytest.mark.parametrize(
    ("make", "error", "expected"),
    [
        (lambda x: map_ahead(abs, x, 2, 8), ValueError, [0, 1, 2]),
        (lambda x: map_ahead(abs, x, 2, 8), KeyboardInterrupt, []),
        (lambda x: map_ahead(abs, x, 2, 8, is_last_stage=True), KeyboardInterrupt, [0, 1, 2]),
        (lambda x: prefetched(x, 8), ValueError, [0, 1, 2]),
        (lambda x: batches(x, lambda batch: len(batch) == 2), ValueError, [[0, 1], [2]]),
    ],
)
def test_what_comes_before_a_failure_is_not_lost(make, error, expected):
    results = []
    with pytest.raises(error):
        results.extend(make(failing_after(3, error)))
    assert results == expected
