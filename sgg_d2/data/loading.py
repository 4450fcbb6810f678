"""Provides data loaders whose batches depend only on the run's seed and the iteration."""

import gc
import pickle
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from detectron2.data import DatasetFromList
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from sgg_d2.data.annotations import Record
from sgg_d2.data.records import PackedRecords, headers_of
from sgg_d2.errors import InputError
from sgg_d2.registry import load_extensions
from sgg_d2.utils.signals import leave_stops_to_parent


def derive_seed(*numbers: int) -> int:
    """Returns a 32-bit seed that differs for each sequence of non-negative numbers."""
    return int(np.random.SeedSequence([len(numbers), *numbers]).generate_state(1)[0])


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds, for the block alone, the global generators that detectron2's augmentations use."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


Mapper = Callable[[Record], dict[str, Any]]
Batch = list[dict[str, Any]]
_Draw = tuple[int, tuple[int, int]]  # A record's position, and numbers that no other draw has.
_Sample = tuple[int, int]  # A record's position, and the seed of its augmentation.


class TrainLoader:
    """Yields this rank's share of each batch of an endless shuffled stream.

    Args:
        records: the training set.
        mapper: turns a record into a model's input.
        total_batch_size: the number of images in a batch, over all ranks.
        seed: decides the order and the augmentations. All ranks must pass the same one.
        group_by_orientation: whether a batch has only portrait or only landscape images.
        num_workers: the number of worker processes.
        weights: (len(records),) sampling weights. With them, an epoch draws as many records as
            there are, with replacement and in proportion to their weights.
        pin_memory: whether images come in pinned memory, from which a GPU copies them unaided.

    Attributes:
        start_iteration: set it before the first batch is drawn to continue a run.
    """

    def __init__(
        self,
        records: Sequence[Record],
        mapper: Mapper,
        *,
        total_batch_size: int,
        seed: int,
        group_by_orientation: bool = True,
        num_workers: int = 0,
        weights: np.ndarray | None = None,
        pin_memory: bool = False,
    ) -> None:
        if total_batch_size % comm.get_world_size():
            raise InputError(
                f"SOLVER.IMS_PER_BATCH ({total_batch_size}) must be a multiple of the number of "
                f"processes ({comm.get_world_size()})"
            )
        self.start_iteration = 0
        self._dataset = _MappedRecords(records, mapper)
        self._is_portrait = [
            group_by_orientation and record.get("height", 0) > record.get("width", 0)
            for record in headers_of(records)
        ]
        self._total_batch_size = total_batch_size
        self._seed = seed
        self._chances = None if weights is None else weights / weights.sum()
        self._num_workers, self._pin_memory = num_workers, pin_memory

    def __iter__(self) -> Iterator[Batch]:
        mine = slice(comm.get_rank(), None, comm.get_world_size())
        batches = (
            [(position, derive_seed(self._seed, *draw)) for position, draw in batch[mine]]
            for batch in islice(self._whole_batches(), self.start_iteration, None)
        )
        yield from _load(self._dataset, batches, self._num_workers, self._pin_memory)

    def _whole_batches(self) -> Iterator[list[_Draw]]:
        """Yields the batches of all ranks. Grouping them by orientation saves padding."""
        waiting: dict[bool, list[_Draw]] = {False: [], True: []}
        for epoch in count():
            for draw in self._draws(epoch):
                group = self._is_portrait[draw[0]]
                waiting[group].append(draw)
                if len(waiting[group]) == self._total_batch_size:
                    yield waiting[group]
                    waiting[group] = []

    def _draws(self, epoch: int) -> list[_Draw]:
        random, size = np.random.default_rng(derive_seed(self._seed, epoch)), len(self._dataset)
        if self._chances is None:
            return [(position, (epoch, position)) for position in random.permutation(size).tolist()]
        drawn = random.choice(size, size, p=self._chances).tolist()
        return [(position, (epoch, number)) for number, position in enumerate(drawn)]


class EvaluationLoader:
    """Yields this rank's share of the records, one to a batch, so that no image is padded."""

    def __init__(
        self,
        records: Sequence[Record],
        mapper: Mapper,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        rank, num_ranks, total = comm.get_rank(), comm.get_world_size(), len(records)
        self.records = records[total * rank // num_ranks : total * (rank + 1) // num_ranks]
        self._mapper = mapper
        self._num_workers, self._pin_memory = num_workers, pin_memory

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Batch]:
        if self.records:
            batches = ([(position, 0)] for position in range(len(self)))
            dataset = _MappedRecords(self.records, self._mapper)
            yield from _load(dataset, batches, self._num_workers, self._pin_memory)


class _MappedRecords(Dataset):
    """Maps records by position and seed. They are kept in arrays, which workers share."""

    def __init__(self, records: Sequence[Record], mapper: Mapper) -> None:
        is_packed = isinstance(records, PackedRecords)
        self._records = records if is_packed else DatasetFromList(list(records), copy=False)
        self._mapper = mapper

    # The workers of a spawned rank are spawned too, and get their data set as a pickle. Of that,
    # only tensors are shared.

    @cached_property
    def _shared(self) -> tuple[bytes, list[torch.Tensor]]:
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(self._records, protocol=5, buffer_callback=arrays.append)
        return rest, [torch.tensor(np.asarray(array.raw())).share_memory_() for array in arrays]

    def __getstate__(self) -> tuple[bytes, list[torch.Tensor], Mapper]:
        return *self._shared, self._mapper

    def __setstate__(self, state: tuple[bytes, list[torch.Tensor], Mapper]) -> None:
        rest, tensors, self._mapper = state
        self._records = pickle.loads(rest, buffers=[tensor.numpy() for tensor in tensors])

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, sample: _Sample) -> dict[str, Any] | InputError | MemoryError:
        position, seed = sample
        try:
            with seeded_globals(seed):
                return self._mapper(self._records[position])
        except (InputError, MemoryError) as error:
            return error  # Raised in a worker, it would come back wrapped in a traceback.


def _start_worker(worker: int) -> None:
    leave_stops_to_parent()
    load_extensions()
    # The collector would write to, and so copy, every object that a forked worker inherits.
    gc.freeze()


def _load(
    dataset: _MappedRecords, batches: Iterable[list[_Sample]], num_workers: int, pin_memory: bool
) -> Iterator[Batch]:
    loader = DataLoader(
        dataset,
        batch_sampler=batches,
        num_workers=num_workers,
        collate_fn=list,
        pin_memory=pin_memory,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # Or starting to load would draw from the global one.
    )
    for batch in loader:
        for item in batch:
            if isinstance(item, InputError | MemoryError):
                raise item
        yield batch
