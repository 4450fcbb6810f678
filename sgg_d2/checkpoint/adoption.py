"""Builds a model around a checkpoint's own tensors, so that weights are never in memory twice."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_RANDOM_FILLS = {"normal_", "uniform_", "kaiming_uniform_", "kaiming_normal_"}
_LARGE = 2**20


class SkippingRandomStart(TorchFunctionMode):
    """Leaves large parameters unwritten, so they take neither time nor memory. Load all of them."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _RANDOM_FILLS:
            target = args[0] if args else kwargs.get("tensor")
            if isinstance(target, nn.Parameter) and target.numel() >= _LARGE:
                return target
        return func(*args, **kwargs)


def adopt(model: nn.Module, weights: Mapping[str, Any]) -> None:
    """Points each parameter at the stored tensor of its name, where that is of the same kind."""
    for name, parameter in model.named_parameters():
        stored = weights.get(name)
        if isinstance(stored, torch.Tensor) and _kind(stored) == _kind(parameter):
            parameter.data = stored


def _kind(tensor: torch.Tensor) -> tuple[object, ...]:
    strides = tensor.layout == torch.strided and tensor.stride()
    return tensor.shape, strides, tensor.dtype, tensor.device
