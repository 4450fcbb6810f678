"""Small layers from which the models are built.

The `Prepared` layers are faster in inference, where they run on a packed, folded, rounded or
transformed copy of their weights. They keep the parameters and keys of the stock layers, and in
training they are the stock layers.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain, product
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d, cat
from fvcore.nn import weight_init
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2 import compat
from sgg_d2.layers import fewer_products, int8
from sgg_d2.precision import is_in_int8
from sgg_d2.utils.ranks import sum_over_ranks

# With fewer rows, a product takes as long as reading its weights, whichever library does it.
_MANY_ROWS = 160
_MANY_WEIGHTS = 2**19
# From these sizes on, fewer multiplications save more than the additions in their place cost.
_MIN_STRASSEN_WEIGHTS = 2**23
_MIN_WINOGRAD_CHANNELS, _MIN_WINOGRAD_PIXELS = 128, 1024
# With fewer channels or maps, the Fourier transforms cost more than they save.
_MIN_CHANNELS = 64
_MIN_MAPS = 32
# In int8 these stay in floating point: layers that read the image or few channels at once, those on
# maps as small as pooled regions, and a detector's last ones, which are light and place the boxes.
_MIN_INT8_CHANNELS = 8
_MIN_INT8_PIXELS = 256
_OUTPUT_LAYERS = {"objectness_logits", "anchor_deltas", "cls_score", "bbox_pred"}


class Prepared(nn.Module):
    """A layer that keeps what `prepare` returns for as long as its weights stay the same.

    It keeps one result for each number format, and threads may share it.

    Attributes:
        may_round: whether it computes in int8 within `precision.in_int8`.
    """

    may_round = True

    _prepared: tuple[object, dict[torch.dtype, Sequence[Tensor]]] | None = None

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        """Computes from the weights the tensors that inference in this format needs."""
        raise NotImplementedError

    def prepared_for(self, inputs: Tensor, dtype: torch.dtype | None = None) -> Sequence[Tensor]:
        """Returns the prepared tensors for a format, by default these inputs' `working_type`."""
        dtype = dtype or working_type(inputs)
        state = [compat.state_of(tensor) for tensor in chain(self.parameters(), self.buffers())]
        # Read only once, since another thread may replace it. At worst both do the same work.
        prepared_state, by_dtype = self._prepared or (None, {})
        if prepared_state != state:
            self._prepared = state, (by_dtype := {})
        if dtype not in by_dtype:
            with torch.no_grad(), torch.autocast(inputs.device.type, enabled=False):
                by_dtype[dtype] = [tensor.detach() for tensor in self.prepare(dtype)]
        return by_dtype[dtype]

    def rounds(self, inputs: Tensor) -> bool:
        """Says whether inference on these inputs is to be in int8."""
        return is_in_int8() and self.may_round and inputs.is_cpu and inputs.numel() > 0

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_prepared": None}  # Packed tensors cannot be copied.

    def train(self, mode: bool = True) -> "Prepared":
        if mode:  # Fused optimisers write to weights without a trace.
            self._prepared = None
        return super().train(mode)


def working_type(inputs: Tensor) -> torch.dtype:
    """Returns autocast's number format where that is on, and otherwise that of the inputs."""
    device = inputs.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype


def is_inferring(module: nn.Module) -> bool:
    """Says whether the module is in eval mode, with no autograd, tracer or compiler recording."""
    is_recorded = torch.is_grad_enabled() or torch.jit.is_tracing() or torch.compiler.is_compiling()
    return not (module.training or is_recorded)


class PreparedLinear(Prepared, nn.Linear):
    """An `nn.Linear` that infers on weights already cast, rounded or packed for oneDNN."""

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        if dtype == torch.int8:
            return int8.prepare_linear(self.weight, self.bias)
        if dtype == torch.float32 and self._suits_strassen:
            return fewer_products.prepare_strassen(self.weight)
        if dtype == torch.float32:
            return [compat.pack_for_onednn(self.weight), self.bias]
        return [self.weight.to(dtype), self.bias.to(dtype)]

    def forward(self, rows: Tensor) -> Tensor:
        if not is_inferring(self):
            return super().forward(rows)
        if self.rounds(rows):
            return int8.linear(rows, *self.prepared_for(rows, torch.int8))
        dtype = working_type(rows)
        if dtype != torch.float32:
            return F.linear(rows.to(dtype), *self.prepared_for(rows))
        has_many_rows = rows.numel() >= _MANY_ROWS * self.in_features
        is_large = has_many_rows and self.weight.numel() >= _MANY_WEIGHTS
        if is_large and rows.is_cpu and compat.can_pack_for_onednn():
            if self._suits_strassen:
                flat = rows.flatten(0, -2)
                products = fewer_products.strassen(flat, [*self.prepared_for(rows)], self.bias)
                return products.unflatten(0, rows.shape[:-1])
            # MKL, which float32 goes to otherwise, is 40% slower on AMD's processors.
            return compat.onednn_linear(rows, *self.prepared_for(rows))
        return super().forward(rows)

    @property
    def _suits_strassen(self) -> bool:
        can_halve = self.in_features % 2 == self.out_features % 2 == 0
        return can_halve and self.weight.numel() >= _MIN_STRASSEN_WEIGHTS


class PreparedConv2d(Prepared, nn.Conv2d):
    """An `nn.Conv2d` that can infer in int8, and is otherwise the stock layer."""

    def weights(self) -> tuple[Tensor, Tensor]:
        """Returns the (O, I, H, W) weights and the (O,) bias of inference."""
        bias = self.weight.new_zeros(self.out_channels) if self.bias is None else self.bias
        return self.weight, bias

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        weight, bias = self.weights()
        if dtype == torch.int8:
            return int8.prepare_convolution(self, weight, bias)
        return weight.to(dtype, memory_format=torch.channels_last), bias.to(dtype)

    def rounds(self, inputs: Tensor) -> bool:
        return (
            super().rounds(inputs)
            and self.weight.shape[1] >= _MIN_INT8_CHANNELS
            and inputs.shape[-2:].numel() >= _MIN_INT8_PIXELS
            and self.padding_mode == "zeros"
            and not isinstance(self.padding, str)
        )

    def forward(self, maps: Tensor) -> Tensor:
        if is_inferring(self) and self.rounds(maps):
            return int8.convolve(self, maps, *self.prepared_for(maps, torch.int8))
        return super().forward(maps)


class FoldedConv2d(PreparedConv2d, Conv2d):
    """A `Conv2d` that infers channels-last, with its frozen batch norm folded into its weights."""

    weight: Tensor
    bias: Tensor | None
    norm: FrozenBatchNorm2d | None
    activation: Callable[[Tensor], Tensor] | None

    def weights(self) -> tuple[Tensor, Tensor]:
        (weight, bias), norm = super().weights(), self.norm
        if norm is not None:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight = weight * scale[:, None, None, None]
            bias = norm.bias + (bias - norm.running_mean) * scale
        return weight, bias

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        prepared = super().prepare(dtype)
        if dtype == torch.float32 and self._suits_winograd:
            return [*prepared, *fewer_products.prepare_winograd(prepared[0])]
        return prepared

    @property
    def _suits_winograd(self) -> bool:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation, self.groups
        is_plain = geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        is_wide = min(self.in_channels, self.out_channels) >= _MIN_WINOGRAD_CHANNELS
        return is_plain and is_wide and self.weight.is_cpu

    def forward(self, maps: Tensor) -> Tensor:
        if not is_inferring(self):
            return super().forward(maps)
        if self.rounds(maps):
            maps = int8.convolve(self, maps, *self.prepared_for(maps, torch.int8))
        else:
            maps = self._convolve(maps, *self.prepared_for(maps))
        return maps if self.activation is None else self.activation(maps)

    def _convolve(self, maps: Tensor, weight: Tensor, bias: Tensor, *tiled: Tensor) -> Tensor:
        maps = maps.to(weight.dtype)
        if tiled and maps.ndim == 4 and maps.shape[2:].numel() >= _MIN_WINOGRAD_PIXELS:
            return fewer_products.winograd(maps, bias, *tiled)
        settings: Any = self.stride, self.padding, self.dilation, self.groups
        return F.conv2d(maps, weight, bias, *settings)


def transforms(resolution: int) -> tuple[Tensor, Tensor, Tensor]:
    """Builds the real Fourier transforms that turn a 3 x 3 convolution into F products.

    Args:
        resolution: R, the height and width of the maps.

    Returns:
        The (F, R * R) transform of a flattened map, the (F, 9) transform of a kernel, and the
        (R * R, F) transform from the products of the two back to a map.
    """
    period = resolution + 1
    pixels = torch.tensor(list(product(range(resolution), repeat=2)), dtype=torch.float64)
    taps = torch.tensor(list(product((-1, 0, 1), repeat=2)), dtype=torch.float64)
    terms = []
    for frequency in product(range(period), repeat=2):
        mirrored = tuple(-component % period for component in frequency)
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
    """A padded 3 x 3 convolution that infers on many R x R maps by way of the Fourier transform.

    With one more row and column of zeros, the convolution is a cyclic one, and so a product at each
    frequency. For R = 7 that is 94 products for each pair of channels, not 441.
    """

    bias: Tensor

    def __init__(self, in_channels: int, out_channels: int, resolution: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1)
        self.resolution = resolution

    def prepare(self, dtype: torch.dtype) -> Sequence[Tensor]:
        of_map, of_kernel, back = (x.to(self.weight) for x in transforms(self.resolution))
        kernels = torch.tensordot(of_kernel, self.weight.flatten(2).permute(2, 1, 0), dims=1)
        return [tensor.to(dtype).contiguous() for tensor in (of_map, kernels, back)]

    def forward(self, *parts: Tensor) -> Tensor:
        """Convolves the concatenation of (N, C_i, R, R) parts into (N, out_channels, R, R)."""
        first = parts[0]
        is_worth_it = len(first) >= _MIN_MAPS and self.out_channels >= _MIN_CHANNELS
        if not (is_inferring(self) and first.is_cpu and is_worth_it):
            maps = cat(parts, dim=1)
            dtype = self.weight.dtype if self.training else maps.dtype
            return F.conv2d(maps, self.weight.to(dtype), self.bias.to(dtype), padding=1)
        of_map, kernels, back = self.prepared_for(first)
        products = kernels.new_zeros(len(kernels), len(first), self.out_channels)
        widths = [part.shape[1] for part in parts]
        for part, part_kernels in zip(parts, kernels.split(widths, dim=1), strict=True):
            spectra = of_map @ part.to(of_map.dtype).flatten(2).transpose(1, 2)
            products.baddbmm_(spectra.transpose(0, 1), part_kernels)
        maps = (back @ products.transpose(0, 1)).add_(self.bias)
        return maps.transpose(1, 2).unflatten(2, first.shape[2:])


def use_prepared_layers(model: nn.Module) -> None:
    """Turns a model's linear and convolutional layers into their `Prepared` forms."""
    # The classes change in place, since detectron2's FPN also keeps its layers in plain lists.
    for name, layer in model.named_modules():
        if type(layer) is nn.Linear and layer.bias is not None:
            layer.__class__ = PreparedLinear
        elif type(layer) is Conv2d and isinstance(layer.norm, FrozenBatchNorm2d | None):
            layer.__class__ = FoldedConv2d
        elif type(layer) is nn.Conv2d:
            layer.__class__ = PreparedConv2d
        if isinstance(layer, Prepared) and name.rpartition(".")[2] in _OUTPUT_LAYERS:
            layer.may_round = False


def freeze(module: nn.Module) -> None:
    """Stops a module's gradients, and keeps it in eval mode whatever its parent is told."""
    module.requires_grad_(False)
    use_prepared_layers(module)
    module.register_forward_pre_hook(_enter_eval_mode)


def has_other_hooks(module: nn.Module) -> bool:
    """Says whether a module or one of its layers has a forward hook beside that of `freeze`."""
    hooks = (hook for layer in module.modules() for hook in compat.forward_hooks_of(layer))
    return any(hook is not _enter_eval_mode for hook in hooks)


def _enter_eval_mode(module: nn.Module, _: Any) -> None:
    if module.training:
        module.eval()


class BatchNorm(nn.BatchNorm1d):
    """A batch norm of vectors or maps that is also right after a short run, and for a single row.

    With the published momenta, running statistics take thousands of steps to leave their initial
    values. Here they follow the latest tenth of the run until `momentum` is the faster rate.
    A batch with one value per channel has no variance, so it uses the running statistics.
    """

    _counted: tuple[object, int] = None, 0

    def __init__(self, num_features: int, momentum: float = 0.1) -> None:
        super().__init__(num_features, momentum=momentum)
        self._final_momentum = momentum

    def forward(self, rows: Tensor) -> Tensor:
        has_variance = self.training and rows.numel() > self.num_features
        momentum = self._final_momentum
        if has_variance and self.num_batches_tracked is not None:
            momentum = max(momentum, 10 / (10 + self._count_batch(self.num_batches_tracked)))
        statistics = self.running_mean, self.running_var
        return F.batch_norm(
            rows, *statistics, self.weight, self.bias, has_variance, momentum, self.eps
        )

    def _count_batch(self, counter: Tensor) -> int:
        """Adds 1 to the counter and returns what it was, without asking a GPU in each step."""
        state, count = self._counted
        if state != compat.state_of(counter):  # It has been loaded or moved.
            count = int(counter)
        self._counted = compat.state_of(counter.add_(1)), count + 1
        return count


class RowDropout(nn.Module):
    """Zeroes each row of an (N, ...) tensor with some probability, in training.

    The other rows keep their scale, since a row is all or nothing. With probability 1 the model
    never sees a row in training, so all rows are zeroed in testing too.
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
    """Keeps an exponential moving average of the rows that all ranks see.

    Attributes:
        mean: (width,) the average, corrected for its start at zero.
        rate: the weight of a new batch.
        num_updates: how many batches have counted.
    """

    mean: Tensor
    num_updates: Tensor

    def __init__(self, width: int, rate: float = 0.0005) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("num_updates", torch.tensor(0))

    @torch.no_grad()
    def update(self, rows: Tensor) -> None:
        """Adds (N, width) rows, unless none or not finite. Every rank has to call it."""
        totals = sum_over_ranks(F.pad(rows.float().sum(dim=0), (0, 1), value=len(rows)))
        batch_mean = totals[:-1] / totals[-1]
        is_usable = batch_mean.isfinite().all()  # Not so for an empty batch.
        self.num_updates += is_usable
        weight_so_far = 1 - (1 - self.rate) ** self.num_updates.double()
        moved = self.mean.lerp(batch_mean, (self.rate / weight_so_far).float())
        self.mean.copy_(torch.where(is_usable, moved, self.mean))


def xavier_linear(in_features: int, out_features: int) -> nn.Linear:
    """Builds a linear layer with Xavier-normal weights and a bias of zero."""
    layer = nn.Linear(in_features, out_features)
    nn.init.xavier_normal_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def fan_in_linear(in_features: int, out_features: int) -> nn.Linear:
    """Builds a linear layer with uniform weights of variance 1 / `in_features`, and no offset."""
    layer = nn.Linear(in_features, out_features)
    weight_init.c2_xavier_fill(layer)
    return layer


def optional_projection(in_features: int, out_features: int) -> nn.Module:
    """Builds an `xavier_linear`, or nothing if `out_features` is 0."""
    return xavier_linear(in_features, out_features) if out_features else nn.Identity()


def two_layers(in_features: int, hidden: int, out_features: int) -> nn.Sequential:
    """Builds two linear layers with a ReLU between them."""
    return nn.Sequential(nn.Linear(in_features, hidden), nn.ReLU(), nn.Linear(hidden, out_features))


def distance_fusion(first: Tensor, second: Tensor) -> Tensor:
    """Fuses two tensors as ReLU(a + b) - (a - b)², in float32 (Zhang et al., 2018)."""
    first, second = first.float(), second.float()
    return (first + second).relu() - (first - second).square()


def sum_by_index(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    """Adds up (P, D) rows by their (P,) indices, as (count, D) in float32."""
    rows = rows.float()
    return rows.new_zeros(count, rows.shape[1]).index_add(0, indices, rows)


def mean_by_index(rows: Tensor, indices: Tensor, count: int) -> Tensor:
    """Does as `sum_by_index`, but averages. An index without rows gets zeros."""
    totals = sum_by_index(F.pad(rows, (0, 1), value=1), indices, count)
    return totals[:, :-1] / totals[:, -1:].clamp(min=1)
