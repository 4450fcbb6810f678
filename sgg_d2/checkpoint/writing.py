"""Writes checkpoints whole or not at all."""

from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer

from sgg_d2.utils.files import PathLike, atomic_path, write_text


def save_checkpoint(path: PathLike, contents: dict[str, Any]) -> None:
    with atomic_path(path) as partial, open(partial, "wb") as file:
        torch.save(contents, file)


class AtomicCheckpointer(DetectionCheckpointer):
    def save(self, name: str, **kwargs: Any) -> None:
        if not self.save_to_disk:
            return
        parts = {"model": self.model} | self.checkpointables
        path = Path(self.save_dir, f"{name}.pth")
        save_checkpoint(path, {key: part.state_dict() for key, part in parts.items()} | kwargs)
        write_text(path.with_name("last_checkpoint"), path.name)
