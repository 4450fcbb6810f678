"""Layers that, in inference, run on weights prepared once: folded, laid out or cast.

They keep their parameters and keys, and in training they are the stock layers.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2 import compat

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
