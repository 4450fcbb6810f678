"""Float32 layers that trade multiplications for additions, and differ from plain ones by rounding.

On a CPU that pays for the largest layers, whose time is that of their multiplications.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2 import compat


def prepare_strassen(weight: Tensor) -> list[Tensor]:
    """Turns (O, I) weights, with O and I even, into the seven packed ones that `strassen` takes."""
    w11, w12, w21, w22 = _quarters(weight.T)

    def pack(factor: Tensor) -> Tensor:  # At once, so that only one plain sum is in memory.
        return compat.pack_for_onednn(factor.T.contiguous())

    first = [pack(w11 + w22), pack(w11), pack(w12 - w22), pack(w21 - w11)]
    return [*first, pack(w22), pack(w11 + w12), pack(w21 + w22)]


def strassen(rows: Tensor, factors: list[Tensor], bias: Tensor) -> Tensor:
    """Maps (N, I) to (N, O) with seven products of quarters, instead of eight (Strassen, 1969)."""
    x11, x12, x21, x22 = _quarters(F.pad(rows, (0, 0, 0, 1)) if len(rows) % 2 else rows)
    terms = x11 + x22, x21 + x22, x11, x22, x11 + x12, x21 - x11, x12 - x22
    m1, m2, m3, m4, m5, m6, m7 = (
        compat.onednn_linear(term.contiguous(), factor, None)
        for term, factor in zip(terms, factors, strict=True)
    )
    result = rows.new_empty(2 * len(x11), len(bias))
    y11, y12, y21, y22 = _quarters(result)
    torch.add(m7.add_(m1).sub_(m5), m4, out=y11)
    torch.add(m3, m5, out=y12)
    torch.add(m2, m4, out=y21)
    torch.add(m6.add_(m1).sub_(m2), m3, out=y22)
    return result[: len(rows)].add_(bias)


def _quarters(matrix: Tensor) -> list[Tensor]:
    return [quarter for half in matrix.chunk(2) for quarter in half.chunk(2, dim=1)]


# Winograd's F(4, 3) interpolates at 0, 1, -1, 2, -2 and infinity (Lavin and Gray, 2016).
_OF_PIXELS = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_OF_KERNEL_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_BACK = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_TILES_PER_BLOCK = 192  # Their transforms stay in the cache.


def prepare_winograd(weight: Tensor) -> list[Tensor]:
    """Turns (O, I, 3, 3) weights into the three tensors that `winograd` takes."""
    along_one_axis = map(weight.new_tensor, (_OF_PIXELS, _OF_KERNEL_TIMES_24, _BACK))
    of_pixels, of_kernel, back = (torch.kron(matrix, matrix) for matrix in along_one_axis)
    kernels = torch.tensordot(of_kernel / 24**2, weight.flatten(2).permute(2, 1, 0), dims=1)
    return [of_pixels, kernels.contiguous(), back]


def winograd(
    maps: Tensor, bias: Tensor, of_pixels: Tensor, kernels: Tensor, back: Tensor
) -> Tensor:
    """Applies a padded 3 x 3 convolution to (B, I, H, W), and gives channels-last (B, O, H, W).

    A tile of 4 x 4 outputs takes 36 products for each pair of channels, not 144.
    """
    count, channels, height, width = maps.shape
    padding = 0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4
    tiles = F.pad(maps.permute(0, 2, 3, 1), padding).unfold(1, 6, 4).unfold(2, 6, 4)
    _, num_rows, num_columns, *_ = tiles.shape
    result = maps.new_empty(count, num_rows, 4, num_columns, 4, len(bias))
    step = max(_TILES_PER_BLOCK // num_columns, 1)
    for of_image, outputs in zip(tiles, result, strict=True):
        for block, output in zip(of_image.split(step), outputs.split(step), strict=True):
            spectra = of_pixels @ block.permute(3, 4, 0, 1, 2).reshape(36, -1)
            products = spectra.view(36, -1, channels) @ kernels
            pixels = (back @ products.flatten(1)).view(4, 4, -1, num_columns, len(bias))
            torch.add(pixels.permute(2, 0, 3, 1, 4), bias, out=output)
    whole = result.flatten(3, 4).flatten(1, 2)[:, :height, :width]
    return whole.contiguous().permute(0, 3, 1, 2)
