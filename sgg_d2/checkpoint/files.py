"""Reads weight files without running code from them."""

import codecs
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.utils.file_io import PathManager

from sgg_d2 import compat
from sgg_d2.errors import DamagedFileError, InputError

# By their whole names: merely importing some of NumPy's modules runs a program.
_NUMPY_MODULES = {"numpy", "numpy._core.multiarray", "numpy._core.numeric"}
_NUMPY_PARTS = {"ndarray", "dtype", "_reconstruct", "scalar", "_frombuffer"}
_PLAIN_PARTS = {("collections", "OrderedDict"), ("_codecs", "encode")}


def read_weights_file(source: str) -> dict[str, Any]:
    """The contents of a .pth or a detectron2 .pkl file, with the weights under "model"."""
    path = _local_path(source)
    try:
        contents = _read_pkl(path) if path.suffix == ".pkl" else _read_pth(path)
    except Exception as error:  # An unpickler fails on a damaged file in a great many ways.
        raise _diagnose(source, path, error) from None
    if isinstance(contents, dict) and "model" not in contents:
        contents = {"model": contents}
    weights = contents.get("model") if isinstance(contents, dict) else None
    is_tensor = [
        isinstance(value, torch.Tensor | np.ndarray)
        for value in (weights.values() if isinstance(weights, dict) else ())
    ]
    if not is_tensor or not all(is_tensor):
        raise InputError(f"{source}: holds no model weights")
    return contents


def _local_path(source: str) -> Path:
    compat.silence_file_telemetry()
    try:
        return Path(PathManager.get_local_path(source)).expanduser()
    except (OSError, ValueError, AssertionError) as error:
        raise InputError(f"{source}: cannot be fetched: {error}") from None


def _read_pth(path: Path) -> Any:
    _check_sums(path)
    # Training loops leave NumPy numbers beside the weights, such as their best score.
    make_scalar: Any = np.float64(0).__reduce__()[0]
    numbers: list[Any] = [np.dtype, *(type(np.dtype(code)) for code in "efdil?"), make_scalar]
    with torch.serialization.safe_globals(
        [*numbers, (make_scalar, "numpy.core.multiarray.scalar")]
    ):
        return torch.load(path, map_location="cpu", weights_only=True)


def _read_pkl(path: Path) -> Any:
    with open(path, "rb") as file:
        contents = _ArrayUnpickler(file, encoding="latin1").load()
    if "model" in contents and "__author__" in contents:
        return contents
    # From Detectron on Caffe2, whose names detectron2 knows how to translate.
    blobs = contents.get("blobs", contents)
    weights = {name: blob for name, blob in blobs.items() if not name.endswith("_momentum")}
    return {"model": weights, "__author__": "Caffe2", "matching_heuristics": True}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        is_numpy = module in _NUMPY_MODULES and name in _NUMPY_PARTS
        if not is_numpy and (module, name) not in _PLAIN_PARTS:
            raise pickle.UnpicklingError(f"Unsupported global: {module}.{name}")
        return super().find_class(module, name)


def _check_sums(path: Path) -> None:
    """torch stores a checksum with each tensor, but never compares it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if entry.CRC:  # They can be turned off.
                    with archive.open(entry) as file:
                        while file.read(2**20):
                            pass


def _diagnose(source: str, path: Path, error: Exception) -> InputError:
    if isinstance(error, OSError) and error.filename is not None:
        return InputError(f"{source}: cannot be read: {error.strerror}")
    with open(path, "rb") as file:
        start = file.read(64).lstrip(codecs.BOM_UTF8 + b" \t\r\n")
    if start.startswith(b"<"):
        problem = "is a web page, not a checkpoint; the download probably failed"
    elif start.startswith(b"version https://git-lfs"):
        problem = "is a Git LFS pointer, not a checkpoint; run `git lfs pull`"
    elif "global" in str(error).lower():  # How both unpicklers name a class or function.
        return InputError(
            f"{source}: holds Python objects beside its tensors; loading them could run code"
        )
    else:
        problem = "is not a checkpoint, or is cut short or damaged"
    return DamagedFileError(f"{source}: {problem}")
