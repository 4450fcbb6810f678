"""Writes checkpoints whole or not at all."""

import os
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer

from sgg_d2.checkpoint.reading import first_non_finite
from sgg_d2.errors import DivergenceError
from sgg_d2.utils.files import PathLike, atomic_path, write_text


def save_checkpoint(path: PathLike, contents: dict[str, Any]) -> None:
    if key := first_non_finite(contents.get("model", {})):
        raise DivergenceError(f"{key} is not finite, so {path} is not written")
    with atomic_path(path) as partial, open(partial, "wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # torch stumbles on closing a file that it could not write.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        file.flush()
        os.fsync(file.fileno())  # Or a power cut could leave the name without the contents.


class AtomicCheckpointer(DetectionCheckpointer):
    def save(self, name: str, **kwargs: Any) -> None:
        if not self.save_to_disk:
            return
        parts = {"model": self.model} | self.checkpointables
        path = Path(self.save_dir, f"{name}.pth")
        save_checkpoint(path, {key: part.state_dict() for key, part in parts.items()} | kwargs)
        write_text(path.with_name("last_checkpoint"), path.name)
