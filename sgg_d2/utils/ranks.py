"""Statistics that must be the same in every process."""

import torch.distributed as dist
from torch import Tensor


def sum_over_ranks(values: Tensor) -> Tensor:
    """In place. Every rank has to call it."""
    if dist.is_available() and dist.is_initialized():
        dist.all_reduce(values)
    return values
