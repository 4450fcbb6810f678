"""A 3 x 3 convolution of many small maps, by way of the Fourier transform.

With one row and column of zeros, a padded convolution of an R x R map is a cyclic one, and so a
product at each frequency. For R = 7 that is 94 products for each pair of channels, not 441.
"""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn

from sgg_d2.modeling.prepared import Prepared, is_inferring

# With fewer, the transforms cost more than they save.
_MIN_CHANNELS = 64
_MIN_MAPS = 32


def transforms(resolution: int) -> tuple[Tensor, Tensor, Tensor]:
    """(F, R * R) for a map, (F, 9) for a kernel, and (R * R, F) back from their F products."""
    period = resolution + 1
    pixels = torch.tensor(list(product(range(resolution), repeat=2)), dtype=torch.float64)
    taps = torch.tensor(list(product((-1, 0, 1), repeat=2)), dtype=torch.float64)
    terms = []
    for frequency in product(range(period), repeat=2):
        mirrored = tuple(-each % period for each in frequency)
        wave = pixels.new_tensor(frequency) * 2 * math.pi / period
        cos, sin = (pixels @ wave).cos(), (pixels @ wave).sin()
        tap_cos, tap_sin = (taps @ wave).cos(), (taps @ wave).sin()
        if frequency == mirrored:
            terms.append((cos, tap_cos, cos))
        elif frequency < mirrored:  # Both at once, as a complex product in Gauss's three real ones.
            terms.append((cos - sin, tap_cos, 2 * (cos - sin)))
            terms.append((cos, tap_sin - tap_cos, -2 * sin))
            terms.append((sin, tap_sin + tap_cos, 2 * cos))
    of_map, of_kernel, back = map(torch.stack, zip(*terms, strict=True))
    return of_map, of_kernel, back.T / period**2


class SpectralConv2d(Prepared, nn.Conv2d):
    """`nn.Conv2d(in_channels, out_channels, 3, padding=1)` for maps of one resolution."""

    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int, resolution: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1)
        self.resolution = resolution

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        of_map, of_kernel, back = (x.to(self.weight) for x in transforms(self.resolution))
        kernels = torch.tensordot(of_kernel, self.weight.flatten(2).permute(2, 1, 0), dims=1)
        return [each.to(dtype).contiguous() for each in (of_map, kernels, back)]

    def forward(self, *parts: Tensor) -> Tensor:
        """(N, C_i, R, R) parts that together have all channels, to (N, out_channels, R, R)."""
        first = parts[0]
        is_worth_it = len(first) >= _MIN_MAPS and self.out_channels >= _MIN_CHANNELS
        if not (is_inferring(self) and first.is_cpu and is_worth_it):
            maps = first if len(parts) == 1 else torch.cat(parts, dim=1)
            return super().forward(maps) if self.training else self._plainly(maps)
        of_map, kernels, back = self.prepared_for(first)
        products = kernels.new_zeros(len(kernels), len(first), self.out_channels)
        widths = [part.shape[1] for part in parts]
        for part, own_kernels in zip(parts, kernels.split(widths, dim=1), strict=True):
            spectra = of_map @ part.to(of_map.dtype).flatten(2).transpose(1, 2)
            products.baddbmm_(spectra.transpose(0, 1), own_kernels)
        maps = (back @ products.transpose(0, 1)).add_(self.bias)
        return maps.transpose(1, 2).unflatten(2, first.shape[2:])

    def _plainly(self, maps: Tensor) -> Tensor:
        weight, bias = (parameter.to(maps.dtype) for parameter in self.parameters())
        return nn.functional.conv2d(maps, weight, bias, padding=1)
