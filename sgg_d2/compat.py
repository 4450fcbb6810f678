"""Wraps the private names of detectron2 and torch, and what differs between their versions."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.engine import HookBase, TrainerBase
from detectron2.utils import comm
from detectron2.utils.file_io import PathManager
from fvcore.common.checkpoint import Checkpointer
from torch import nn

# Each of cuDNN's switches as (its owner, its name, its value).
TensorFloatState = list[tuple[Any, str, Any]]
# The last arguments of oneDNN's int8 layers: the result's step, zero and type, and no activation.
_INTO_FLOAT32: Any = (1.0, 0, torch.float32, "none", [], "")

# Newer versions of torch deprecate what `round_to_bytes` calls, which no user can act on.
warnings.filterwarnings("ignore", r"torch\.quantize_per_tensor, ", module=__name__)


def load_state(model: nn.Module, checkpoint: dict[str, Any]) -> Any:
    """Loads as `DetectionCheckpointer` does, but returns the keys that it would only log."""
    return DetectionCheckpointer(model)._load_model(
        checkpoint | {"model": copy(checkpoint["model"])}
    )


def silence_file_telemetry() -> None:
    """Turns off iopath's usage log, which nothing reads and which fails on the first file."""
    PathManager.set_logging(False)


def run_first(hook: HookBase) -> None:
    """Moves a registered hook ahead of the others. The trainer may be calling them."""
    hook.trainer._hooks = [hook, *(other for other in hook.trainer._hooks if other is not hook)]


def checkpointers_of(trainer: TrainerBase) -> set[Checkpointer]:
    """Returns the checkpointers that a trainer or one of its hooks saves with."""
    found = (getattr(owner, "checkpointer", None) for owner in (trainer, *trainer._hooks))
    return {checkpointer for checkpointer in found if isinstance(checkpointer, Checkpointer)}


def create_local_process_group(processes_per_machine: int) -> None:
    """Groups the ranks of each machine, for which detectron2 0.6 has no public function."""
    if hasattr(comm, "create_local_process_group"):
        comm.create_local_process_group(processes_per_machine)
    else:
        comm._LOCAL_PROCESS_GROUP, _ = dist.new_subgroups(processes_per_machine)


def gather_with_timeout(timeout: timedelta) -> None:
    """Makes `comm.gather` and `comm.all_gather` wait this long for a rank. All ranks call it.

    Under NCCL detectron2 would make a Gloo group for them, which has torch's default of 30 minutes.
    """
    group = dist.new_group(backend="gloo", timeout=timeout)
    comm._get_global_gloo_group = lambda: group


def cpu_has_bfloat16() -> bool:
    """Returns whether the CPU has instructions for bfloat16."""
    tests = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return any(getattr(torch.cpu, name, bool)() for name in tests)


def turn_off_tensor_float() -> TensorFloatState:
    """Makes cuDNN compute float32 in full, and returns the settings as they were.

    Newer versions of torch have an `fp32_precision` for each kind of layer beside `allow_tf32`,
    and refuse to read the latter once a program has made the two disagree.
    """
    cudnn: Any = torch.backends.cudnn
    before: TensorFloatState = []
    with suppress(RuntimeError):
        before.append((cudnn, "allow_tf32", cudnn.allow_tf32))
    for kind in ("conv", "rnn"):
        with suppress(AttributeError):
            layers = getattr(cudnn, kind)
            before.append((layers, "fp32_precision", layers.fp32_precision))
    for owner, name, _ in before:
        setattr(owner, name, False if name == "allow_tf32" else "ieee")
    return before


def restore_tensor_float(state: TensorFloatState) -> None:
    """Puts back the settings that `turn_off_tensor_float` returned."""
    for owner, name, value in state:
        setattr(owner, name, value)


def without_onnx_log() -> AbstractContextManager[Any]:
    """Keeps `torch.onnx.export` from printing the whole graph when it fails."""
    from unittest.mock import patch  # It imports asyncio, which only an export should wait for.

    return patch.object(torch._C, "_jit_onnx_log", create=True)


def state_of(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns a value that changes when the tensor is moved or written to."""
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


def forward_hooks_of(module: nn.Module) -> list[object]:
    """Returns the hooks that run before and after a module's `forward`."""
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def can_pack_for_onednn() -> bool:
    """Returns whether this build of torch supports `pack_for_onednn` and `onednn_linear`."""
    names = ("_reorder_linear_weight", "_linear_pointwise")
    is_on = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(is_on) and all(hasattr(torch.ops.mkldnn, name) for name in names)


def pack_for_onednn(weight: torch.Tensor) -> torch.Tensor:
    """Returns the weight in the layout that `onednn_linear` would otherwise make in each call."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 512)


def onednn_linear(
    rows: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    """Applies a linear layer whose weight comes from `pack_for_onednn`."""
    return torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def has_int8_kernels() -> bool:
    """Returns whether this processor and this build of torch can run the functions below."""
    is_recent_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    has_all = hasattr(torch.ops.onednn, "qlinear_prepack") and hasattr(torch, "quantize_per_tensor")
    return is_recent_x86 and can_pack_for_onednn() and has_all


def round_to_bytes(values: torch.Tensor, step: float, zero: int) -> torch.Tensor:
    """Gives contiguous `values / step + zero` as uint8, in a quarter of the time of arithmetic."""
    rounded = torch.quantize_per_tensor(values, step, zero, torch.quint8)
    # `int_repr` would copy them, which takes longer than the rounding.
    return torch.empty(0, dtype=torch.uint8).set_(rounded.untyped_storage()).view(values.shape)


def pack_int8_linear(weight: torch.Tensor) -> torch.Tensor:
    """Returns (O, I) int8 weights in the layout that `int8_linear` takes."""
    return torch.ops.onednn.qlinear_prepack(weight, [512, weight.shape[1]])


def int8_linear(
    rows: torch.Tensor, zero: int, packed: torch.Tensor, steps: torch.Tensor
) -> torch.Tensor:
    """Multiplies (N, I) uint8 rows, less `zero`, by weights with (O,) steps, into float32."""
    weights = packed, steps, torch.zeros_like(steps, dtype=torch.int64), None
    return torch.ops.onednn.qlinear_pointwise(rows, 1.0, zero, *weights, *_INTO_FLOAT32)


def pack_int8_convolution(
    weight: torch.Tensor, steps: torch.Tensor, geometry: Sequence[object]
) -> torch.Tensor:
    """Packs int8 weights. The geometry is a layer's stride, padding, dilation and groups."""
    # The layout is chosen for an input's size. Without one it suits only tiny maps on AVX-512, and
    # every call lays the weights out anew, which takes ten times as long as the convolution.
    groups: Any = geometry[-1]
    usual_input = [1, weight.shape[1] * groups, 64, 64]
    return torch.ops.onednn.qconv_prepack(weight, steps, 1.0, 0, *geometry, usual_input)


def int8_convolution(
    maps: torch.Tensor,
    step: float,
    zero: int,
    packed: torch.Tensor,
    steps: torch.Tensor,
    bias: torch.Tensor,
    geometry: Sequence[object],
) -> torch.Tensor:
    """Convolves uint8 maps, which stand for `(maps - zero) * step`, into float32."""
    weights = packed, steps, torch.zeros_like(steps, dtype=torch.int64), bias
    return torch.ops.onednn.qconv2d_pointwise(maps, step, zero, *weights, *geometry, *_INTO_FLOAT32)
