"""A pretended CUDA device, on which the code for GPUs runs and is checked without one.

Tensors stay in main memory, and a mark on their storage says "cuda" or "pinned", so views and
parameters keep it. It holds in the calling thread alone.

- It raises where CUDA would: for operands on both devices, GPU indices into a CPU tensor,
  `.numpy()`, a CPU generator, packed lengths on the GPU, and gradients through an RNN in eval mode.
- It follows CUDA's autocast, whose lists of operations are not the CPU's.
- It counts, by line, where the host would wait: downloads, uploads that are not from pinned memory
  with `non_blocking=True`, reading a value, and results whose size depends on values.

The kernels and the random numbers are the CPU's, and there is one device. So it cannot show:

- Speed, memory, CUDA's rounding, cuDNN's choices, or an operator that CUDA lacks for some type.
- Races between streams, CUDA graphs, NCCL, or tensors on the wrong one of two GPUs.
- Faults or waits in the backward pass, within an operator, or in other threads.

What needs a real GPU stands in tests/test_real_gpu.py.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

# These look for a GPU while they are imported, and must not find the pretended one.
import detectron2.engine  # noqa: F401
import numpy as np
import torch
import torch._dynamo
import torchvision  # noqa: F401
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

CPU = torch.device("cpu")

# What CUDA's autocast does, which is not what the CPU's does.
RECURRENT = {"lstm", "gru"}
NARROWED = RECURRENT | {
    *("linear", "conv1d", "conv2d", "conv_transpose2d", "matmul", "__matmul__", "mm", "bmm", "mv"),
    *("addmm", "baddbmm", "einsum", "lstm_cell", "gru_cell", "scaled_dot_product_attention"),
    "multi_head_attention_forward",
}
WIDENED = {
    *("exp", "expm1", "log", "log1p", "log2", "pow", "__pow__", "__rdiv__", "reciprocal", "rsqrt"),
    *("softmax", "log_softmax", "sum", "prod", "cumsum", "norm", "normalize", "layer_norm"),
    *("group_norm", "cdist", "cross_entropy", "nll_loss", "kl_div", "mse_loss", "l1_loss"),
    *("smooth_l1_loss", "softplus", "logsumexp", "binary_cross_entropy_with_logits"),
    *("cosine_similarity", "interpolate", "nms", "roi_align", "grid_sample"),
}
PACKING = {"_pack_padded_sequence", "_pad_packed_sequence"}  # Their lengths stay on the host.
MAY_MIX = {
    *RECURRENT,
    *PACKING,
    *("copy_", "__set__", "tensor_split", "view_as", "expand_as", "is_same_size"),
    "_has_compatible_shallow_copy_type",
}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# These give the host a value, or a tensor whose size depends on values.
WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__", "equal"),
    *("allclose", "is_nonzero", "nonzero", "argwhere", "unique", "unique_consecutive", "bincount"),
    *("masked_select", "nms"),
}
UNCHECKED = {
    *("device", "_parse_to", "set_", "shape", "dtype", "ndim", "requires_grad", "dim", "size"),
    *("numel", "__len__", "data_ptr", "_version", "is_inference", "is_floating_point"),
}
FROM_VALUES = {"tensor", "as_tensor", "new_tensor"}


def on_gpu(tensor):
    return _has_mark(tensor, "on_gpu")


def _has_mark(tensor, mark):
    return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), mark)


def _mark(tensor, mark="on_gpu"):
    if tensor.layout == torch.strided and tensor.is_cpu:
        setattr(tensor.untyped_storage(), mark, True)
    return tensor


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            if value.layout == torch.strided:
                found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors(value)
    return found


def _cast(values, dtype):
    def cast(x):
        is_cast = x.is_floating_point() and x.dtype != torch.float64 and on_gpu(x)
        return _mark(x.to(dtype)) if is_cast else x

    return tree_map_only(Tensor, cast, values)


class PretendedGPU(TorchFunctionMode):
    """The device that `pretended_gpu` gives.

    Attributes:
        waits: how often the host would have waited, by line of the package and by cause.
        calls: how often each function of torch was called for the device.
    """

    def __init__(self, index):
        super().__init__()
        self.device = torch.device("cuda", index)
        self.waits, self.calls = Counter(), Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
            if name in ("device", "is_cuda", "is_cpu") and on_gpu(args[0]):
                return {"device": self.device, "is_cuda": True, "is_cpu": False}[name]
        if name in UNCHECKED:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        if name == "is_pinned":
            return _has_mark(args[0], "pinned")
        if name == "pin_memory":
            if on_gpu(args[0]):
                raise RuntimeError("only a tensor on the CPU can be pinned")
            return args[0] if _has_mark(args[0], "pinned") else _mark(args[0].clone(), "pinned")

        tensors, device = _tensors([*args, *kwargs.values()]), kwargs.get("device")
        reads_gpu = any(map(on_gpu, tensors))
        if name in ("tensor", "as_tensor") and isinstance(args[0], Tensor) and device is not None:
            copy = name == "tensor"
            return self._move("to", args[0], device, kwargs.get("dtype"), copy=copy)
        if not (reads_gpu if device is None else torch.device(device).type == "cuda"):
            return func(*args, **kwargs)
        self.calls[name] += 1
        if device is not None:
            kwargs["device"] = CPU
        if name in FROM_VALUES and (device is not None or name == "new_tensor"):
            self.wait("upload")
            return _mark(func(*args, **kwargs).clone())
        _check(name, args, kwargs, tensors if device is None else [])
        if cause := _cause_of_wait(name, args, kwargs):
            self.wait(cause)
        return _compute(name, func, args, kwargs, tensors)

    def wait(self, cause):
        """Counts a wait for the innermost line of the package that is running, if one is."""
        frame = sys._getframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("sgg_d2."):
            frame = frame.f_back
        if frame:
            self.waits[f"{frame.f_globals['__name__']}:{frame.f_lineno} {cause}"] += 1

    def _move(self, name, tensor, *args, **kwargs):
        copy, was_there = kwargs.pop("copy", False), on_gpu(tensor)
        is_async, layout = kwargs.get("non_blocking", False), None
        if name in ("cpu", "cuda"):
            device, dtype = torch.device(name), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = self.device if on_gpu(args[0]) else CPU, args[0].dtype
        else:
            device, dtype, is_async, layout = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(*args, **kwargs)
        is_there = was_there if device is None else device.type == "cuda"
        if was_there and not is_there:
            self.wait("download")
        elif is_there and not was_there and not (is_async and _has_mark(tensor, "pinned")):
            self.wait("upload")
        options = {"memory_format": layout} if layout else {}
        copy = copy or is_there != was_there
        moved = tensor.to(dtype=dtype or tensor.dtype, copy=copy, **options)
        return _mark(moved) if is_there else moved


def _compute(name, func, args, kwargs, tensors):
    """Makes a call that involves the device, as CUDA's autocast would, and marks its results."""
    if torch.is_autocast_enabled("cuda") and name in NARROWED:
        # cuDNN's RNNs take float16 under any autocast. A CPU is slow in it, so only round.
        dtype = torch.float16 if name in RECURRENT else torch.get_autocast_dtype("cuda")
        args, kwargs = _cast(_cast((args, kwargs), dtype), torch.float32)
        return _cast(tree_map_only(Tensor, _mark, func(*args, **kwargs)), dtype)
    if torch.is_autocast_enabled("cuda") and name in WIDENED:
        args, kwargs = _cast((args, kwargs), torch.float32)
    result = func(*args, **kwargs)
    given = {x.untyped_storage()._cdata for x in tensors}
    for output in _tensors(result[:1] if name in PACKING else [result]):
        if output.untyped_storage()._cdata not in given:
            _mark(output)
    return result


def _check(name, args, kwargs, tensors):
    """Raises where CUDA would, for a call that involves the device."""
    if name in ("numpy", "__array__"):
        raise TypeError("a tensor on the GPU cannot become an array")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name}: a generator of the CPU cannot serve the GPU")
    if name == "_pack_padded_sequence" and on_gpu(args[1]):
        raise RuntimeError("the lengths of packed sequences must be on the CPU")
    if name == "binary_cross_entropy" and torch.is_autocast_enabled("cuda"):
        raise RuntimeError("autocast refuses binary_cross_entropy")
    if name in RECURRENT and torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        is_packed = isinstance(args[1], Tensor) and args[1].dtype == torch.int64
        if not args[7 if is_packed else 6]:
            raise RuntimeError("cuDNN has no backward pass for an RNN in eval mode")

    on_host = [x for x in tensors if not on_gpu(x) and (x.ndim or name in ("cat", "stack"))]
    if name in INDEXING:
        indices = [x for x in _tensors(args[1:2]) if x.ndim]
        if not on_gpu(args[0]) and any(map(on_gpu, indices)):
            raise RuntimeError("indices on the GPU cannot index a tensor on the CPU")
        # Without tensors as indices, an assignment is a copy, which may cross devices.
        on_host = [x for x in on_host if indices and all(x is not i for i in indices)]
    elif name.endswith("_") and not name.endswith("__"):
        on_host += [x for x in _tensors(args[:1]) if not on_gpu(x)]
    if on_host and name not in MAY_MIX:
        raise RuntimeError(f"{name}: has tensors on both the GPU and the CPU")


def _cause_of_wait(name, args, kwargs):
    """Says why the host would wait in a call that involves the device, or gives None."""
    if name in WAITING or (name == "where" and len(args) + len(kwargs) == 1):
        return name
    if name == "repeat_interleave" and "output_size" not in kwargs:
        return name if isinstance(kwargs.get("repeats", args[:2][-1]), Tensor) else None
    if name == "copy_" and on_gpu(args[0]) != on_gpu(args[1]):
        is_async = kwargs.get("non_blocking") and _has_mark(args[1], "pinned")
        return None if is_async else "copy"
    return _cause_of_wait_in_indexing(*args[:3]) if name in INDEXING else None


def _cause_of_wait_in_indexing(tensor, index, value=None):
    parts = index if isinstance(index, tuple) else (index,)
    indices = [x for x in parts if isinstance(x, Tensor)]
    is_from_host = value is not None and not (isinstance(value, Tensor) and on_gpu(value))
    is_number = is_from_host and getattr(value, "ndim", 0) == 0
    if any(x.ndim == 0 and on_gpu(x) for x in indices):
        return "item"
    if any(x.dtype == torch.bool and on_gpu(x) for x in indices):
        return None if is_number and len(indices) == 1 else "mask"  # The former is `masked_fill_`.
    has_list = any(isinstance(x, list | np.ndarray) for x in parts)
    if has_list or any(x.ndim and not on_gpu(x) for x in indices):
        return "upload"
    if is_from_host and (not is_number or any(x.ndim for x in indices)):
        return "upload"
    return "download" if value is not None and not on_gpu(tensor) else None


def _location(storage):
    return "cuda:0" if hasattr(storage, "on_gpu") else None


@contextmanager
def pretended_gpu(index=0):
    """Makes "cuda" a `PretendedGPU` for a block, also where there is a real one.

    Args:
        index: which of the machine's GPUs it is. The current one is always 0.
    """
    gpu = PretendedGPU(index)

    def restore(storage, location):
        if not str(location).startswith("cuda"):
            return None
        gpu.wait("upload")
        storage.on_gpu = True
        return storage

    def group_by_device(*args, group=torch._C._group_tensors_by_device_and_dtype):
        """Optimisers sort their tensors in C++, which sees where they really are."""
        groups = group(*args).items()
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in groups}

    answers = {
        "is_available": True,
        "device_count": index + 1,
        "current_device": 0,
        "is_bf16_supported": True,
        "get_device_capability": (8, 0),
        "get_device_name": "Pretended GPU",
        "get_device_properties": SimpleNamespace(total_memory=2**34, major=8, minor=0),
        "max_memory_allocated": 0,
        "reset_peak_memory_stats": None,
        "is_current_stream_capturing": False,
    }
    replaced = {name: lambda *_, x=answer, **__: x for name, answer in answers.items()}
    replaced["synchronize"] = lambda *_, **__: gpu.wait("synchronize")
    # Nothing draws from these: the CPU's generator serves the pretended device too.
    replaced["default_generators"] = tuple(torch.Generator() for _ in range(index + 1))
    packages = [(0, _location, restore), *torch.serialization._package_registry]
    patches = [
        mock.patch.multiple(torch.cuda, **replaced),
        mock.patch("torch.accelerator.is_available", return_value=True),
        mock.patch("torch.serialization._package_registry", packages),
        mock.patch("torch._C._group_tensors_by_device_and_dtype", group_by_device),
        # The kernels are the CPU's, so an RNN must not lay its weights out for cuDNN.
        mock.patch("torch.backends.cudnn.is_acceptable", return_value=False),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield stack.enter_context(gpu)
