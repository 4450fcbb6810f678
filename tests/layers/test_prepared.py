"""The layers that inference swaps in, against the stock ones."""

from copy import deepcopy

import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import SpectralConv2d, transforms, use_prepared_layers
from sgg_d2.modeling.features.visual import MaskEncoder


def randomized(module):
    torch.manual_seed(0)
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            value.uniform_(*((0.5, 2) if "var" in name else (-0.2, 0.2)))
    return module.eval()


@pytest.mark.parametrize("resolution", [1, 2, 3, 4, 7])
@torch.no_grad()
def test_the_spectral_convolution_is_the_padded_one(resolution):
    layer = randomized(SpectralConv2d(12, 64, resolution))
    maps = torch.randn(40, 12, resolution, resolution)
    expected = F.conv2d(maps.double(), layer.weight.double(), layer.bias.double(), padding=1)
    torch.testing.assert_close(layer(*maps.split([4, 8], dim=1)), expected.float())
    assert layer._prepared is not None


def test_seven_by_seven_takes_94_products():
    assert [tuple(each.shape) for each in transforms(7)] == [(94, 49), (94, 9), (49, 94)]


@torch.no_grad()
def test_masks_of_pairs_from_terms_of_objects():
    encoder = randomized(MaskEncoder(8, 64, 7))
    assert encoder[2].weight.min() < 0 < encoder[2].weight.max()
    masks, pairs = (torch.rand(20, 27, 27) > 0.5).float(), torch.randint(20, (300, 2))
    with torch.enable_grad():
        expected = encoder(masks[pairs])
    torch.testing.assert_close(encoder.of_pairs(masks, pairs), expected.detach())


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (lambda: nn.Linear(1024, 1024), (600, 1024)),
        (lambda: nn.Linear(4, 3), (0, 4)),
        (
            lambda: Conv2d(4, 6, 3, groups=2, norm=FrozenBatchNorm2d(6), activation=F.relu),
            (1, 4, 9, 8),
        ),
    ],
)
@torch.no_grad()
def test_prepared_weights_follow_the_real_ones(build, shape):
    stock, ours = randomized(build()), build().eval()
    use_prepared_layers(ours)
    inputs = torch.randn(shape)
    ours(inputs)
    ours.load_state_dict(stock.state_dict())
    torch.testing.assert_close(ours(inputs), stock(inputs), atol=1e-4, rtol=1e-5)
    assert deepcopy(ours)(inputs.bfloat16()).dtype == torch.bfloat16


def test_prepared_weights_follow_a_fused_optimiser():
    layer, rows = nn.Linear(4, 3), torch.ones(2, 4, dtype=torch.bfloat16)
    use_prepared_layers(layer)
    with torch.no_grad():
        before = layer.eval()(rows)
    layer.train()(rows.float()).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1, fused=True).step()
    with torch.no_grad():  # Four weights and the bias have each gone down by 2.
        torch.testing.assert_close(layer.eval()(rows), before - 10, atol=0.1, rtol=0)
