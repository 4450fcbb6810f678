"""Helpers for one model in several processes. Every rank has to call each of them."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

_Item = TypeVar("_Item")


def sum_over_ranks(values: Tensor) -> Tensor:
    """In place."""
    if dist.is_available() and dist.is_initialized():
        dist.all_reduce(values)
    return values


def gathered(own: Iterable[_Item], per_round: int = 8) -> Iterator[_Item]:
    """On the first rank the items of all ranks, as they come, and on the others none."""
    own = iter(own)
    if comm.get_world_size() == 1:
        yield from own
        return
    while any(comm.all_gather(len(items := list(islice(own, per_round))))):
        for of_rank in comm.gather(items):
            yield from of_rank


def wrap_for_ranks(model: nn.Module) -> nn.Module:
    if comm.get_world_size() == 1:
        return model
    on_gpu = next(model.parameters()).is_cuda
    device_ids = [comm.get_local_rank()] if on_gpu else None
    # Batch norm statistics stay each rank's own, as published. DLFEHook keeps its buffers equal.
    return DistributedDataParallel(model, device_ids=device_ids, broadcast_buffers=False)


def unwrap(model: Any) -> Any:
    return model.module if isinstance(model, DistributedDataParallel) else model


def share_first_ranks_buffers(model: nn.Module) -> None:
    """Makes every rank evaluate the very model that checkpoints hold."""
    if comm.get_world_size() > 1:
        for buffer in model.buffers():
            if buffer.is_floating_point():
                dist.broadcast(buffer, src=0)
