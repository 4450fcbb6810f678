"""The feature map of where a pair's two boxes are."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.features.spectral import SpectralConv2d
from sgg_d2.modeling.layers import BatchNorm

# Keeps each temporary small enough for the allocator to reuse its memory.
_PAIRS_PER_BLOCK = 256


class MaskEncoder(nn.Sequential):
    """(P, 2, S, S) masks of subject and object to (P, channels, R, R), where S = 4R - 1."""

    def __init__(self, hidden_channels: int, channels: int, resolution: int) -> None:
        # Each ReLU comes before its norm, as in the published weights.
        super().__init__(
            nn.Conv2d(2, hidden_channels, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            BatchNorm(hidden_channels, momentum=0.01),
            nn.MaxPool2d(3, stride=2, padding=1),
            SpectralConv2d(hidden_channels, channels, resolution),
            nn.ReLU(inplace=True),
            BatchNorm(channels, momentum=0.01),
        )

    def of_pairs(self, masks: Tensor, pairs: Tensor) -> Tensor:
        """For inference: the same for (N, S, S) masks of objects and (P, 2) pairs of them.

        The first convolution is a sum of one term for each object. The ReLU and the norm after it
        keep or reverse each channel's order, so they can follow the pooling, on fewer pixels.
        """
        layers: list[Any] = list(self)
        first, _, first_norm, pool, second, _, second_norm = layers
        signs = torch.where(first_norm.weight < 0, -1, 1).to(masks.dtype)
        weights = (first.weight * signs[:, None, None, None]).to(masks.dtype).chunk(2, dim=1)
        biases = (first.bias * signs).to(masks.dtype), None
        as_subject, as_object = (
            F.conv2d(masks[:, None], *own, stride=2, padding=3).permute(0, 2, 3, 1).contiguous()
            for own in zip(weights, biases, strict=True)
        )
        blocks = []
        for block in pairs.split(_PAIRS_PER_BLOCK):
            summed = as_subject.index_select(0, block[:, 0])
            summed += as_object.index_select(0, block[:, 1])
            pooled = pool(summed.permute(0, 3, 1, 2)).mul_(signs[:, None, None])
            blocks.append(second_norm(second(first_norm(pooled.relu_())).relu_()))
        return torch.cat(blocks)
