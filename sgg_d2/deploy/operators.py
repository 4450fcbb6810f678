"""Spells out the operators of torch that the exporter lacks, or would fix to the traced sizes."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from sgg_d2.deploy.resizing import resize_maps

OPSET = 17


class ExportableOperators(TorchFunctionMode):
    """Within it, each operator of `_SPELT_OUT` runs as the function that is listed for it."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _SPELT_OUT.get(func, func)(*args, **kwargs or {})


def _tensor(values: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    """Does as `torch.tensor`, but the sizes in a list, which a trace has as tensors, stay so."""
    if not (isinstance(values, list | tuple) and any(map(torch.is_tensor, values))):
        return torch.tensor(values, dtype=dtype, **options)
    stacked = torch.stack([x if torch.is_tensor(x) else torch.tensor(x) for x in values])
    return stacked.to(dtype or stacked.dtype)


def _new_tensor(like: Tensor, values: Any, dtype: torch.dtype | None = None) -> Tensor:
    return _tensor(values, dtype or like.dtype)


def _sort(values: Tensor, dim: int = -1, descending: bool = False, stable: bool = True) -> Any:
    return values.topk(values.shape[dim], dim, descending)  # ONNX's is stable.


def _split(rows: Tensor, sizes: Any, dim: int = 0) -> Sequence[Tensor]:
    if isinstance(sizes, list | tuple) and len(sizes) == 1:  # The objects of the one image.
        return (rows,)
    if dim == 0 or not isinstance(sizes, int):
        return rows.split(sizes, dim)
    return _tensor_split(rows, range(sizes, int(rows.shape[dim]), sizes), dim)


def _tensor_split(rows: Tensor, cuts: int | Sequence[int], dim: int = 0) -> Sequence[Tensor]:
    """Cuts features into equal parts, or at these places. Their width is the same in all calls."""
    width, before = int(rows.shape[dim]), (slice(None),) * (dim % rows.ndim)
    places = range(width // cuts, width, width // cuts) if isinstance(cuts, int) else cuts
    return tuple(rows[(*before, slice(*ends))] for ends in pairwise([0, *places, width]))


def _unflatten(rows: Tensor, dim: int, sizes: Sequence[Any]) -> Tensor:
    dim, shape = dim % rows.ndim, list(rows.shape)
    # The size that is left open is worked out here, since a reshape cannot if there are no rows.
    known = [size for size in sizes if torch.is_tensor(size) or size != -1]
    rest = shape[dim]
    for size in known:
        rest = rest // size
    sizes = [size if torch.is_tensor(size) or size != -1 else rest for size in sizes]
    return rows.reshape(*shape[:dim], *sizes, *shape[dim + 1 :])


def _index_add(totals: Tensor, dim: int, indices: Tensor, rows: Tensor) -> Tensor:
    """Adds rows also where indices repeat. The caller has to use the result."""
    assert dim == 0
    return totals.scatter_add(0, indices.view(-1, *[1] * (rows.ndim - 1)).expand_as(rows), rows)


def _repeat_interleave(rows: Tensor, count: Any = None, dim: int = 0, **options: Any) -> Tensor:
    if count is None:  # The image of each object, of which there is one.
        (count,) = rows
        return torch.zeros(count, dtype=torch.int64)
    if torch.is_tensor(count) and count.ndim:
        (count,) = count
    dim %= rows.ndim
    sizes = [*rows.shape[: dim + 1], count, *rows.shape[dim + 1 :]]
    return rows.unsqueeze(dim + 1).expand(sizes).flatten(dim, dim + 1)


def _layer_norm(rows: Tensor, shape: Sequence[Any], *args: Any, **options: Any) -> Tensor:
    return F.layer_norm(rows, list(map(int, shape)), *args, **options)


def _fill_diagonal(square: Tensor, value: float) -> Tensor:
    indices = torch.arange(square.shape[0])
    return square.masked_fill(indices[:, None] == indices, value)


def _roll(values: Tensor, shift: Tensor) -> Tensor:
    return torch.cat([values[-shift:], values[:-shift]])


def _diff(values: Tensor, dim: int = -1) -> Tensor:
    count = values.shape[dim] - 1
    return values.narrow(dim, 1, count) - values.narrow(dim, 0, count)


def _sigmoid(logits: Tensor) -> Tensor:
    """Keeps the digits of a small result, which onnxruntime's Sigmoid rounds to 0 or 6e-8."""
    return (1 + (-logits).exp()).reciprocal()


def _log_sigmoid(logits: Tensor) -> Tensor:
    return -F.softplus(-logits)


def _rms_norm(rows: Tensor, normalized_shape: Any, weight: Tensor, eps: float) -> Tensor:
    return rows * ((rows * rows).mean(dim=-1, keepdim=True) + eps).rsqrt() * weight


def _interpolate(maps: Tensor, size: Any = None, *args: Any, **options: Any) -> Tensor:
    if options.get("antialias"):  # As a ViT resamples its position embedding.
        return resize_maps(maps, size, options["mode"])
    return F.interpolate(maps, size, *args, **options)


class _Asinh(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, values: Tensor) -> Tensor:
        return values.asinh()

    @staticmethod
    def symbolic(graph: Any, values: Any) -> Any:
        return graph.op("Asinh", values)


_SPELT_OUT: dict[Any, Callable[..., Any]] = {
    torch.tensor: _tensor,
    torch.baddbmm: lambda bias, first, second: first @ second + bias,
    torch.repeat_interleave: _repeat_interleave,
    F.layer_norm: _layer_norm,
    Tensor.repeat_interleave: _repeat_interleave,
    torch.hypot: lambda first, second: (first * first + second * second).sqrt(),
    F.interpolate: _interpolate,
    F.logsigmoid: _log_sigmoid,
    F.rms_norm: _rms_norm,
    Tensor.any: lambda values, *args, **options: values.bool().any(*args, **options),
    Tensor.argsort: lambda *args, **options: _sort(*args, **options).indices,
    Tensor.asinh: _Asinh.apply,
    Tensor.chunk: _tensor_split,
    Tensor.diff: _diff,
    Tensor.fill_diagonal_: _fill_diagonal,
    Tensor.index_add: _index_add,
    Tensor.index_add_: _index_add,
    Tensor.new_tensor: _new_tensor,
    Tensor.roll: _roll,
    Tensor.sigmoid: _sigmoid,
    Tensor.sort: _sort,
    Tensor.split: _split,
    Tensor.tensor_split: _tensor_split,
    Tensor.unflatten: _unflatten,
}
