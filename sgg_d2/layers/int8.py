"""Linear layers and convolutions in 8-bit integers, on oneDNN's kernels for x86 processors.

Weights are rounded once, with a step for each output channel. Inputs are rounded as they come, with
a step for each row or image. So no calibration data is needed, and nothing depends on a batch.

It covers a frozen backbone, the RPN, the box head, the visual features, and the vision tower of
OWL-ViT and OWLv2. The first convolution and a detector's last layers stay in floating point. Static
int8 in ONNX Runtime or OpenVINO was about as fast, but needs calibration images for each
checkpoint.
"""

import math
from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn

from sgg_d2 import compat

# AVX2 adds two products in 16 bits, which larger weights would overflow. Processors that could
# take all 8 bits get the same weights, so that what is measured on one holds for the others.
_LARGEST_WEIGHT = 64
_ROTATED_FEATURES = 32
_WEIGHTS_PER_BLOCK = 2**18  # Twice as quick as a whole layer, since it stays in the cache.
_TINY = 1e-20  # A step for values that are all zero.


def prepare_linear(weight: Tensor, bias: Tensor) -> list[Tensor]:
    """Turns (O, I) weights and an (O,) bias into what `linear` takes."""
    blocks = weight.split(max(_WEIGHTS_PER_BLOCK // weight.shape[1], 1))
    rounded, steps = map(torch.cat, zip(*(_round_weights(_rotate(x)) for x in blocks), strict=True))
    return [compat.pack_int8_linear(rounded), steps, bias]


def linear(rows: Tensor, packed: Tensor, steps: Tensor, bias: Tensor) -> Tensor:
    """Maps (..., I) to (..., O) in float32, with the tensors of `prepare_linear`."""
    with torch.autocast("cpu", enabled=False):
        rotated = _rotate(rows.flatten(0, -2).float())
    largest = torch.maximum(rotated.amax(dim=1, keepdim=True), -rotated.amin(dim=1, keepdim=True))
    row_steps = (largest / 127).clamp_(min=_TINY)
    rounded = torch.addcmul(torch.tensor(128.5), rotated, 1 / row_steps, out=rotated).byte()
    products = compat.int8_linear(rounded, 128, packed, steps)
    return torch.addcmul(bias, products, row_steps, out=products).view(*rows.shape[:-1], -1)


def prepare_convolution(layer: nn.Conv2d, weight: Tensor, bias: Tensor) -> list[Tensor]:
    """Turns a layer's (O, I, H, W) weights and (O,) bias into what `convolve` takes."""
    rounded, steps = _round_weights(weight.contiguous())
    return [compat.pack_int8_convolution(rounded, steps, _geometry(layer)), steps, bias]


def convolve(layer: nn.Conv2d, maps: Tensor, packed: Tensor, steps: Tensor, bias: Tensor) -> Tensor:
    """Convolves (B, I, H, W) maps as the layer does, into channels-last float32."""
    results = []
    for image in maps.float().permute(0, 2, 3, 1).contiguous().split(1):
        least, most = image.aminmax()
        low, high = min(least.item(), 0), max(most.item(), 0)
        is_finite = math.isfinite(high - low)
        # Zero must be one of the 256 values, since the padding is. A step is spared for that.
        step = max((high - low) / 254, _TINY) if is_finite else 1.0
        zero = math.ceil(-low / step) if is_finite else 0
        rounded = compat.round_to_bytes(image, step, zero).permute(0, 3, 1, 2)
        inputs = (
            rounded,
            step if is_finite else math.nan,
            zero,
        )  # As floating point would spread it.
        results.append(compat.int8_convolution(*inputs, packed, steps, bias, _geometry(layer)))
    return results[0] if len(results) == 1 else torch.cat(results)


def _geometry(layer: nn.Conv2d) -> Sequence[object]:
    return layer.stride, layer.padding, layer.dilation, layer.groups


def _round_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Gives (O, ...) integers, and the (O,) steps that they count."""
    rows = weight.flatten(1)
    steps = (torch.maximum(rows.amax(dim=1), -rows.amin(dim=1)) / _LARGEST_WEIGHT).clamp(min=_TINY)
    return (rows / steps[:, None]).round_().to(torch.int8).view(weight.shape), steps


def _rotate(rows: Tensor) -> Tensor:
    """Rotates the features of (N, I) rows in small groups, which leaves dot products as they are.

    A transformer has a few features that dwarf the rest, and would take all of the 256 values for
    themselves. The rotation spreads them over their group (QuaRot; Ashkboos et al., 2024).
    """
    size = math.gcd(rows.shape[1], _ROTATED_FEATURES)
    return (rows.reshape(-1, size) @ _rotation(size)).view(rows.shape)


@cache
def _rotation(size: int) -> Tensor:
    """Builds an orthogonal Hadamard matrix, whose size is a power of two.

    Its rows have Rudin and Shapiro's signs, so that it also spreads what all features share.
    """
    signs = [
        [(-1) ** (row & (column ^ (row >> 1))).bit_count() for column in range(size)]
        for row in range(size)
    ]
    return torch.tensor(signs, device="cpu") / math.sqrt(size)
