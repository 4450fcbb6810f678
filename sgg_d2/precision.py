"""The number formats that the heavy layers can run in. Statistics and softmax stay float32."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

import torch
from detectron2.config import CfgNode
from detectron2.utils.logger import log_first_n

from sgg_d2 import compat
from sgg_d2.errors import InputError

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# For inference on a CPU. The layers that it leaves out take the fastest of the above.
INT8 = "int8"

_is_in_int8 = ContextVar("is_in_int8", default=False)
_TF32_LOCK = threading.Lock()
_tf32_settings: list[compat.TensorFloatState] = []  # What each running block found on entry.


def uses_int8(cfg: CfgNode) -> bool:
    """Says whether TEST.PRECISION or TEST.FAST has the heavy layers multiply 8-bit integers."""
    device = torch.device(cfg.MODEL.DEVICE)
    if cfg.TEST.PRECISION == INT8 and not has_int8(device):
        raise InputError(
            f"the precision int8 needs an x86 processor with AVX2, and {device} is none; "
            "--fast chooses a format that the device has"
        )
    if cfg.TEST.PRECISION:
        return cfg.TEST.PRECISION == INT8
    return cfg.TEST.FAST and has_int8(device)


@contextmanager
def in_int8(is_on: bool = True) -> Iterator[None]:
    """Has the `Prepared` layers of a block infer in int8 or not, in this thread alone."""
    token = _is_in_int8.set(is_on)
    try:
        yield
    finally:
        _is_in_int8.reset(token)


def is_in_int8() -> bool:
    """Says whether the layers that are running stand within `in_int8`."""
    return _is_in_int8.get()


def has_int8(device: torch.device) -> bool:
    """Says whether the heavy layers can run in 8-bit integers on the device."""
    return device.type == "cpu" and compat.has_int8_kernels()


def has_instructions(dtype: torch.dtype, device: torch.device) -> bool:
    """Says whether a format is native to the device. An emulated one is slower than float32."""
    if dtype == torch.float32:
        return True
    if device.type == "cuda":
        return dtype == torch.float16 or torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and dtype == torch.bfloat16 and compat.cpu_has_bfloat16()


def fastest_precision(device: torch.device) -> torch.dtype:
    """Returns the narrowest floating-point format that is native to the device."""
    candidates = (torch.bfloat16, torch.float16, torch.float32)
    return next(dtype for dtype in candidates if has_instructions(dtype, device))


def describe_device(name: str) -> str:
    """Describes a device for people: its size, and the format that `--fast` would use on it."""
    device = torch.device(name)
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory / 2**30
        kind = f"{torch.cuda.get_device_name(device)} with {memory:.0f} GiB"
    else:
        kind = f"{torch.get_num_threads()} threads with {torch.backends.cpu.get_cpu_capability()}"
    fastest = INT8 if has_int8(device) else str(fastest_precision(device)).removeprefix("torch.")
    return f"{kind}, --fast in {fastest}"


def inference_precision(cfg: CfgNode) -> torch.dtype:
    """Returns the format that TEST.PRECISION names, or else the one that TEST.FAST implies.

    It is always a floating-point one. Whether int8 comes on top of it, `uses_int8` says.
    """
    device = torch.device(cfg.MODEL.DEVICE)
    if cfg.TEST.PRECISION == INT8:
        return fastest_precision(device)
    if cfg.TEST.PRECISION:
        return _asked_for(cfg.TEST.PRECISION, device)
    return fastest_precision(device) if cfg.TEST.FAST else torch.float32


def training_precision(cfg: CfgNode) -> torch.dtype:
    """Returns the format that SOLVER.PRECISION names, or else the one that SOLVER.AMP implies."""
    device = torch.device(cfg.MODEL.DEVICE)
    if cfg.SOLVER.PRECISION:
        return _asked_for(cfg.SOLVER.PRECISION, device)
    return torch.float16 if cfg.SOLVER.AMP.ENABLED and device.type == "cuda" else torch.float32


@contextmanager
def computing_in(dtype: torch.dtype, device: torch.device) -> Iterator[None]:
    """Runs a block under autocast, unless the format is float32."""
    with nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype):
        yield


def in_float32(tensor: torch.Tensor) -> torch.autocast:
    """Turns autocast off for a block, on the device of this tensor."""
    return torch.autocast(tensor.device.type, enabled=False)


@contextmanager
def without_tensor_float(device: torch.device | None = None) -> Iterator[None]:
    """Keeps cuDNN from rounding float32 to 10 bits of mantissa, as it does by default.

    The switch is one for all threads, so only the last block to end turns it back.

    Args:
        device: where the block computes, if that is known. Off CUDA the switch is left alone.
    """
    if device is not None and device.type != "cuda":
        yield
        return
    with _TF32_LOCK:
        _tf32_settings.append(compat.turn_off_tensor_float())
    try:
        yield
    finally:
        with _TF32_LOCK:
            compat.restore_tensor_float(_tf32_settings.pop())


def _asked_for(name: str, device: torch.device) -> torch.dtype:
    dtype = PRECISIONS[name]
    if device.type == "cpu" and not has_instructions(dtype, device):
        message = f"{name} is not known to be native on this processor, so it may well be slower."
        log_first_n(logging.WARNING, message, name=__name__, key="message")
    return dtype
