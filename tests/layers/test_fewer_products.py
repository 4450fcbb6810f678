"""Strassen's and Winograd's ways give what float64 does, up to the rounding of float32."""

import copy

import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import nn

from sgg_d2.layers.blocks import freeze


@torch.no_grad()
def check(layer, inputs, num_prepared):
    expected = copy.deepcopy(layer).double()(inputs.double())
    freeze(layer)
    found = layer(inputs)
    assert len(layer.prepared_for(inputs)) == num_prepared
    assert found.shape == expected.shape
    assert (found - expected).abs().max() < 2e-5 * expected.abs().max()
    return found


@pytest.mark.parametrize(
    ("shape", "num_prepared"), [((160, 4096), 7), ((3, 55, 4096), 7), ((160, 4097), 2)]
)
def test_a_large_linear_layer(shape, num_prepared):
    torch.manual_seed(0)
    check(nn.Linear(shape[-1], 2048), torch.randn(shape).relu(), num_prepared)


@pytest.mark.parametrize("size", [(32, 32), (33, 38), (1, 1030), (1027, 2), (5, 5)])
@pytest.mark.parametrize(("stride", "num_prepared"), [(1, 5), (2, 2)])
def test_a_wide_convolution(size, stride, num_prepared):
    torch.manual_seed(0)
    norm = FrozenBatchNorm2d(130)
    for statistic in norm.buffers():
        statistic.uniform_(0.5, 2)
    layer = Conv2d(128, 130, 3, stride, padding=1, norm=norm, activation=torch.relu)
    found = check(layer, torch.randn(2, 128, *size).relu(), num_prepared)
    assert found.is_contiguous(memory_format=torch.channels_last)
