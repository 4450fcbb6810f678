"""Small building blocks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.prepared import use_prepared_layers
from sgg_d2.utils.ranks import sum_over_ranks


class BatchNorm(nn.BatchNorm1d):
    """Batch norm of vectors or maps that is also right after a short run, and for a single row.

    With the published momenta, running statistics take thousands of steps to leave their initial
    values. Here they follow the latest tenth of the run until `momentum` is the faster rate.
    """

    def __init__(self, num_features: int, momentum: float = 0.1) -> None:
        super().__init__(num_features, momentum=momentum)
        self._final_momentum = momentum

    def forward(self, rows: Tensor) -> Tensor:
        has_variance = self.training and rows.numel() > self.num_features
        momentum = self._final_momentum
        if has_variance and self.num_batches_tracked is not None:
            momentum = max(momentum, 10 / (10 + int(self.num_batches_tracked)))
            self.num_batches_tracked += 1
        statistics = self.running_mean, self.running_var
        return F.batch_norm(
            rows, *statistics, self.weight, self.bias, has_variance, momentum, self.eps
        )


class RowDropout(nn.Module):
    """Zeroes whole rows in training. The others keep their scale, since a row is all or nothing.

    A model that never saw a row in training sees none in testing either.
    """

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, rows: Tensor) -> Tensor:
        if self.probability == 0 or (self.probability < 1 and not self.training):
            return rows
        shape = (len(rows),) + (1,) * (rows.ndim - 1)
        return rows * (torch.rand(shape, device=rows.device) >= self.probability)


class RunningMean(nn.Module):
    """The exponential mean of the rows that all ranks have seen, without a bias towards zero."""

    mean: Tensor
    num_updates: Tensor

    def __init__(self, width: int, rate: float = 0.0005) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("num_updates", torch.tensor(0))

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:
        totals = sum_over_ranks(F.pad(rows.float().sum(dim=0), (0, 1), value=len(rows)))
        batch_mean = totals[:-1] / totals[-1]
        is_usable = batch_mean.isfinite().all()  # Not so for an empty batch.
        self.num_updates += is_usable
        weight_so_far = 1 - (1 - self.rate) ** self.num_updates.double()
        moved = self.mean.lerp(batch_mean, (self.rate / weight_so_far).float())
        self.mean.copy_(torch.where(is_usable, moved, self.mean))


def xavier_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def freeze(module: nn.Module) -> None:
    """Stops its gradients, and keeps it in eval mode whatever its parent is told."""
    module.requires_grad_(False)
    use_prepared_layers(module)
    module.register_forward_pre_hook(_enter_eval_mode)


def _enter_eval_mode(module: nn.Module, _: Any) -> None:
    if module.training:
        module.eval()
