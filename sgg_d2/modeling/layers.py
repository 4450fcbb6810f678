"""Small building blocks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class BatchNorm1d(nn.BatchNorm1d):
    """Falls back on its running statistics for a batch of one row, which has no variance."""

    def forward(self, rows: Tensor) -> Tensor:
        if len(rows) > 1:
            return super().forward(rows)
        return F.batch_norm(
            rows, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


class RowDropout(nn.Module):
    """Zeroes whole rows in training. The others keep their scale, since a row is all or nothing."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    def forward(self, rows: Tensor) -> Tensor:
        if not self.training or self.probability == 0:
            return rows
        shape = (len(rows),) + (1,) * (rows.ndim - 1)
        return rows * (torch.rand(shape, device=rows.device) >= self.probability)


def xavier_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def freeze(module: nn.Module) -> None:
    """Stops its gradients, and keeps it in eval mode whatever its parent is told."""
    module.requires_grad_(False)
    module.register_forward_pre_hook(_enter_eval_mode)


def _enter_eval_mode(module: nn.Module, _: Any) -> None:
    if module.training:
        module.eval()


def mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Zero for no rows, and still part of the graph, so that no rank misses a gradient."""
    return F.cross_entropy(logits.float(), labels, reduction="sum") / max(len(labels), 1)
