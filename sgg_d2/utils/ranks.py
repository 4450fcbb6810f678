"""What the processes of one run share. Every rank has to call each of these."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

import torch.distributed as dist
from detectron2.utils import comm
from torch import Tensor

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
