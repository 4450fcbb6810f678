"""Helps to run one model in several processes. Every rank has to make the same calls."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

_Item = TypeVar("_Item")


def sum_over_ranks(values: Tensor) -> Tensor:
    """Replaces the values by their sums over all ranks, in place, and returns them."""
    if dist.is_available() and dist.is_initialized():
        dist.all_reduce(values)
    return values


def gathered(own: Iterable[_Item], per_round: int = 8) -> Iterator[_Item]:
    """Yields the items of all ranks on the first rank, as they come, and none on the others.

    Args:
        own: this rank's items.
        per_round: how many of them are sent at a time.
    """
    remaining = iter(own)
    if comm.get_world_size() == 1:
        yield from remaining
        return
    while any(comm.all_gather(len(items := list(islice(remaining, per_round))))):
        for of_rank in comm.gather(items):
            yield from of_rank


def wrap_for_ranks(model: nn.Module) -> nn.Module:
    """Returns the model in `DistributedDataParallel`, or as it is if there is one rank."""
    if comm.get_world_size() == 1:
        return model
    on_gpu = next(model.parameters()).is_cuda
    device_ids = [comm.get_local_rank()] if on_gpu else None
    # Batch norm statistics differ by rank, as published. A hook keeps debiasing buffers equal.
    return DistributedDataParallel(model, device_ids=device_ids, broadcast_buffers=False)


def rewrap(model: Any) -> None:
    """Lets a `DistributedDataParallel`, in place, follow parameters that have changed their shape.

    It keeps its settings, but not a communication hook. Any other model is left as it is.
    """
    if isinstance(model, DistributedDataParallel):
        state = model.__getstate__()
        vars(model).clear()  # While the old reducer lives, autograd expects the old shapes.
        model.__setstate__(state)


def unwrap(model: Any) -> Any:
    """Returns the model without the wrapper of `wrap_for_ranks`."""
    return model.module if isinstance(model, DistributedDataParallel) else model


def share_first_ranks_buffers(model: nn.Module) -> None:
    """Copies the first rank's buffers to all, so that they evaluate what checkpoints hold."""
    if comm.get_world_size() > 1:
        for buffer in model.buffers():
            if buffer.is_floating_point():
                dist.broadcast(buffer, src=0)
