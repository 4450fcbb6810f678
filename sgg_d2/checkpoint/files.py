"""Finds weight files, on the Hugging Face Hub too, and reads them without running their code."""

import codecs
import pickle
import re
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import PathHandler

from sgg_d2 import compat
from sgg_d2.errors import DamagedFileError, InputError, abridged, is_out_of_memory
from sgg_d2.utils.imports import explain_missing_dependency

_ADDRESS = re.compile(r"hf://([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?")


class _ReadingHandler(PathHandler):
    """A `PathManager` handler for addresses that start with `prefix` and stand for local files."""

    prefix: str

    def _get_supported_prefixes(self) -> list[str]:
        return [self.prefix]

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **_: Any) -> IO[Any]:
        return open(self._get_local_path(path), mode, buffering)


class HuggingFaceHandler(_ReadingHandler):
    """Lets detectron2's `PathManager` open hf://OWNER/REPOSITORY[@REVISION][/FILE].

    Files are kept in the Hub's cache. Without FILE, the repository must have exactly one .pth.
    """

    prefix = "hf://"

    def _get_local_path(self, path: str, **_: Any) -> str:
        with explain_missing_dependency():
            import huggingface_hub as hub

        address = _ADDRESS.fullmatch(path)
        if address is None:
            raise InputError("an address is hf://OWNER/REPOSITORY[@REVISION][/FILE]")
        repository, revision, name = address.groups()
        name = name or _only_checkpoint(hub, repository, revision)
        return hub.hf_hub_download(repository, name, revision=revision)


class PackageHandler(_ReadingHandler):
    """Lets detectron2's `PathManager` open sgg_d2://FILE, the weights that ship in the package."""

    prefix = "sgg_d2://"

    def _get_local_path(self, path: str, **_: Any) -> str:
        return str(Path(__file__).parents[1] / "weights" / path.removeprefix(self.prefix))


def _only_checkpoint(hub: Any, repository: str, revision: str | None) -> str:
    """Returns the name of a Hub repository's one .pth file."""
    try:
        names = hub.list_repo_files(repository, revision=revision)
    except Exception as error:  # Offline, whatever the HTTP library calls it: try the cache.
        try:
            folder = hub.snapshot_download(repository, revision=revision, local_files_only=True)
        except OSError:
            raise OSError(str(error)) from None
        names = [file.relative_to(folder).as_posix() for file in Path(folder).rglob("*")]
    checkpoints = [name for name in names if name.endswith(".pth")]
    if len(checkpoints) != 1:
        found = f"{len(checkpoints)} .pth files: {abridged(checkpoints, 10)}".removesuffix(": ")
        raise InputError(f"name a file, since the repository has {found}")
    return checkpoints[0]


PathManager.register_handler(HuggingFaceHandler(), allow_override=True)
PathManager.register_handler(PackageHandler(), allow_override=True)


# What a .pkl file may name. Modules are listed in full, since importing some of NumPy's runs code.
_NUMPY_CORE = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
_NUMPY_MODULES = {"numpy", f"{_NUMPY_CORE}.multiarray", f"{_NUMPY_CORE}.numeric"}
_NUMPY_PARTS = {"ndarray", "dtype", "_reconstruct", "scalar", "_frombuffer"}
_PLAIN_PARTS = {("collections", "OrderedDict"), ("_codecs", "encode")}


def read_weights_file(source: str) -> dict[str, Any]:
    """Reads a .pth or a detectron2 .pkl file onto the CPU.

    Args:
        source: a path, or any address that detectron2's `PathManager` can fetch.

    Returns:
        The file's contents, with the weights under "model" even if it is a bare state dictionary.

    Raises:
        InputError: if the file is missing or damaged, has no weights, or holds Python objects.
    """
    path = _local_path(source)
    try:
        contents = _read_pkl(path) if path.suffix == ".pkl" else _read_pth(path)
    except Exception as error:  # An unpickler fails on a damaged file in a great many ways.
        if is_out_of_memory(error) and zipfile.is_zipfile(path):  # Its checksums are right.
            raise
        raise _diagnose(source, path, error) from None
    if isinstance(contents, dict) and "model" not in contents:
        contents = {"model": contents}
    weights = contents.get("model") if isinstance(contents, dict) else None
    values = weights.values() if isinstance(weights, dict) else ()
    if not values or not all(isinstance(value, torch.Tensor | np.ndarray) for value in values):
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
    # Its names in NumPy 1 and 2.
    numbers += [(make_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    with torch.serialization.safe_globals(numbers):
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
    """Unpickles NumPy arrays and plain containers, and refuses every other class and function."""

    def find_class(self, module: str, name: str) -> Any:
        module = re.sub(r"^numpy\._?core(?=\.)", _NUMPY_CORE, module)  # Either version's name.
        is_numpy = module in _NUMPY_MODULES and name in _NUMPY_PARTS
        if not is_numpy and (module, name) not in _PLAIN_PARTS:
            raise pickle.UnpicklingError(f"Unsupported global: {module}.{name}")
        return super().find_class(module, name)


def _check_sums(path: Path) -> None:
    """Reads each entry to verify its checksum, which torch stores but never compares."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if entry.CRC:  # They can be turned off.
                    with archive.open(entry) as file:
                        while file.read(2**20):
                            pass


def _diagnose(source: str, path: Path, error: Exception) -> InputError:
    """Returns an error that says in the user's terms why the file could not be read."""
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
