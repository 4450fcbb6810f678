"""Losses that are zero for no rows and still part of the graph, so no rank misses a gradient."""

from torch import Tensor
from torch.nn import functional as F


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Of (P,) values. The weights may be a mask."""
    return (values * weights).sum() / weights.sum().float().clamp(min=1e-30)


def mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), labels, reduction="sum") / max(len(labels), 1)


def weighted_cross_entropy(logits: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """The mean in which each row counts by the weight of its label."""
    return weighted_mean(F.cross_entropy(logits, labels, reduction="none"), class_weights[labels])
