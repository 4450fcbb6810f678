"""Small layers, some of which run in inference on weights that were prepared once.

They keep their parameters and keys, and in training they are the stock layers.

With one row and column of zeros, a padded convolution of an R x R map is a cyclic one, and so a
product at each frequency. For R = 7 that is 94 products for each pair of channels, not 441.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain, product
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2 import compat
from sgg_d2.utils.ranks import sum_over_ranks

# With fewer rows, a product takes as long as reading its weights, whichever library does it.
_MANY_ROWS = 64
_MANY_WEIGHTS = 2**20


class Prepared(nn.Module):
    """Keeps what `prepare` returns for as long as the module's weights stay the same."""

    _prepared: tuple[object, Sequence[Tensor]] | None = None

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        raise NotImplementedError

    def prepared_for(self, inputs: Tensor) -> Sequence[Tensor]:
        device, dtype = inputs.device.type, working_type(inputs)
        key = dtype, [compat.state_of(each) for each in chain(self.parameters(), self.buffers())]
        if self._prepared is None or self._prepared[0] != key:
            with torch.no_grad(), torch.autocast(device, enabled=False):
                self._prepared = key, [each.detach() for each in self.prepare(dtype)]
        return self._prepared[1]

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_prepared": None}  # Packed tensors cannot be copied.

    def train(self, mode: bool = True) -> "Prepared":
        if mode:  # Fused optimisers write to weights without a trace.
            self._prepared = None
        return super().train(mode)


def working_type(inputs: Tensor) -> torch.dtype:
    device = inputs.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype


def is_inferring(module: nn.Module) -> bool:
    is_recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    return not (module.training or is_recorded)


class PreparedLinear(Prepared, nn.Linear):
    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        if dtype == torch.float32:
            return [compat.pack_for_onednn(self.weight), self.bias]
        return [self.weight.to(dtype), self.bias.to(dtype)]

    def forward(self, rows: Tensor) -> Tensor:
        if not is_inferring(self):
            return super().forward(rows)
        dtype = working_type(rows)
        if dtype != torch.float32:
            return F.linear(rows.to(dtype), *self.prepared_for(rows))
        is_large = len(rows) >= _MANY_ROWS and self.weight.numel() >= _MANY_WEIGHTS
        if is_large and rows.is_cpu and compat.can_pack_for_onednn():
            # MKL, which float32 goes to otherwise, is 40% slower on AMD's processors.
            return compat.onednn_linear(rows, *self.prepared_for(rows))
        return super().forward(rows)


class FoldedConv2d(Prepared, Conv2d):
    """Has its frozen batch norm in its weights, and works in channels-last memory."""

    weight: Tensor
    bias: Tensor | None
    norm: FrozenBatchNorm2d | None
    activation: Callable[[Tensor], Tensor] | None

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        weight, norm = self.weight, self.norm
        bias = weight.new_zeros(len(weight)) if self.bias is None else self.bias
        if norm is not None:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = norm.bias + (bias - norm.running_mean) * scale
        return weight.to(dtype, memory_format=torch.channels_last), bias.to(dtype)

    def forward(self, maps: Tensor) -> Tensor:
        if not is_inferring(self):
            return super().forward(maps)
        weight, bias = self.prepared_for(maps)
        settings: Any = self.stride, self.padding, self.dilation, self.groups
        maps = F.conv2d(maps.to(weight.dtype), weight, bias, *settings)
        return maps if self.activation is None else self.activation(maps)


def use_prepared_layers(model: nn.Module) -> None:
    """Changes their classes in place, since detectron2's FPN also keeps its layers in lists."""
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.bias is not None:
            layer.__class__ = PreparedLinear
        elif type(layer) is Conv2d and isinstance(layer.norm, FrozenBatchNorm2d | None):
            layer.__class__ = FoldedConv2d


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
