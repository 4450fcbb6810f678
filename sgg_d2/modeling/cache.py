"""Keeps on disk what the frozen detector computes, so that it runs once per distinct input."""

import hashlib
import logging
import pickle
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

from sgg_d2.precision import INT8, is_in_int8
from sgg_d2.structures.instances import Detections, upload
from sgg_d2.utils.files import PathLike, atomic_path

logger = logging.getLogger(__name__)

_SUFFIX = ".detections"


class DetectorCache:
    """A folder with one file of `Detections`, feature maps included, for each distinct input.

    An entry is named by hashes of the detector and of its input, so none can be stale.

    When the folder is full, entries of other detectors are removed, oldest first. After those,
    nothing more is stored: with shuffled epochs, replacing entries would gain nothing.
    """

    def __init__(
        self,
        folder: PathLike,
        max_bytes: int,
        weights: Mapping[str, Tensor],
        settings: str,
        num_writers: int = 1,
    ) -> None:
        """Opens the folder, and counts what it holds.

        Args:
            folder: where the entries are.
            max_bytes: the most that all entries may take together.
            weights, settings: everything but the input that decides what an entry holds.
            num_writers: how many processes fill the folder together. Each takes its share of it.
        """
        self._num_writers = num_writers
        self.folder = Path(folder)
        self.max_bytes = max_bytes
        self._detector = _digest(weights.values(), f"{settings}{list(weights)}")
        self._is_full = False
        entries = {}
        for path in self.folder.glob(f"*{_SUFFIX}"):
            with suppress(FileNotFoundError):  # Another rank may be removing it.
                entries[path] = path.stat()
        self._used_bytes = sum(status.st_size for status in entries.values())
        self._of_other_detectors = [
            (path, status.st_size)
            for path, status in sorted(entries.items(), key=lambda entry: -entry[1].st_mtime)
            if not path.name.startswith(self._detector)
        ]

    def entry_for(self, device: torch.device, *inputs: Tensor | None) -> Path:
        """Names the entry for the tensors that the detector reads, in the current precision."""
        precision = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
        rounding = INT8 if is_in_int8() else ""
        return (
            self.folder / f"{self._detector}-{_digest(inputs, f'{precision}{rounding}')}{_SUFFIX}"
        )

    def load(self, entry: Path, device: torch.device) -> Detections | None:
        """Reads an entry, or returns None if it has to be computed."""
        try:
            stored = torch.load(entry, map_location="cpu", weights_only=True)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
            return None  # Absent or damaged: either way it is computed again.
        return upload(Detections(**stored), device)

    def store(self, entry: Path, detections: Detections) -> None:
        """Writes an entry, unless the folder or the disk is full."""
        if self._is_full:
            return
        try:
            with atomic_path(entry) as partial:
                torch.save(vars(detections), partial)
                self._reserve(partial.stat().st_size * self._num_writers)
        except (OSError, RuntimeError) as error:
            self._is_full = True
            logger.info("No more images are cached in %s: %s", self.folder, error)

    def _reserve(self, num_bytes: int) -> None:
        while self._used_bytes + num_bytes > self.max_bytes:
            if not self._of_other_detectors:
                raise OSError("DETECTOR_CACHE.MAX_GIB is reached")
            oldest, size = self._of_other_detectors.pop()
            oldest.unlink(missing_ok=True)
            self._used_bytes -= size
        self._used_bytes += num_bytes


def _digest(tensors: Iterable[Tensor | None], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(repr(None if tensor is None else (tensor.dtype, tensor.shape)).encode())
        if tensor is not None and tensor.numel():
            digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]
