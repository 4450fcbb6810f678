"""Works through a stream of items in threads or in batches, in order and in bounded memory.

Whatever fails, the results of all earlier items are yielded first, as a plain loop would.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import repeat
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    """Returns how many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_ahead(
    work: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    ahead: int,
    weigh: Callable[[_Item], int] = lambda item: 0,
    max_weight: float = math.inf,
    *,
    is_last_stage: bool = False,
) -> Generator[_Result, None, None]:
    """Does as `map`, but other threads work on later items while the caller has a result.

    Only the caller's thread takes from `items`. Closing the generator drops the waiting work.

    Args:
        threads: how many items are worked on at once.
        ahead: how many may be waiting, in work or done, beside the one that the caller has.
        weigh, max_weight: those weigh no more than this together, unless there is just one.
        is_last_stage: set this if `items` are costly to get and the results are saved. They are
            then yielded as soon as they can be, and also after Ctrl-C has stopped `items`.
    """
    pending: deque[tuple[Future[_Result], int]] = deque()
    source = _UntilFailure(items, BaseException if is_last_stage else Exception)
    pool = ThreadPoolExecutor(threads, "sgg_d2")
    try:
        for item in source:
            weight = weigh(item)
            while pending and weight + sum(held for _, held in pending) > max_weight:
                yield pending.popleft()[0].result()
            pending.append((pool.submit(work, item), weight))
            del item
            while len(pending) > ahead or (is_last_stage and pending and pending[0][0].done()):
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()
        source.raise_failure()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def prefetched(items: Iterator[_Item], ahead: int) -> Generator[_Item, None, None]:
    """Yields the items, of which another thread gets the next `ahead` meanwhile."""
    end: Any = object()
    with closing(map_ahead(lambda _: next(items, end), repeat(None), 1, ahead)) as results:
        while (item := next(results)) is not end:
            yield item


def batches(
    items: Iterable[_Item], is_full: Callable[[list[_Item]], bool]
) -> Iterator[list[_Item]]:
    """Yields lists of successive items, each as soon as it `is_full`, and then the rest."""
    source, batch = _UntilFailure(items, Exception), []
    for item in source:
        batch.append(item)
        if is_full(batch):
            yield batch
            batch = []
    if batch:
        yield batch
    source.raise_failure()


class _UntilFailure(Iterable[_Item]):
    """Ends where the items raise an error of this kind, and keeps that for later."""

    def __init__(self, items: Iterable[_Item], kind: type[BaseException]) -> None:
        self._items, self._kind = iter(items), kind
        self._failure: BaseException | None = None

    def __iter__(self) -> Iterator[_Item]:
        return self

    def __next__(self) -> _Item:
        try:
            return next(self._items)
        except StopIteration:
            raise
        except self._kind as failure:
            self._failure = failure
            raise StopIteration from None

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure
