"""The folder of a prediction run: what it was begun with, and which files in it are ours."""

import io
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import atomic_path, read_json, write_json

_MARK = ("Software", "sgg_d2")
_DERIVED_FILES = (
    "gallery.html",
    "graphs.dot",
    "sentences.txt",
    "triplets.csv",
    "custom_prediction.json",
    "custom_data_info.json",
)


def is_drawing(path: Path) -> bool:
    """Drawings are marked, since pictures/ may also be where a user keeps photographs."""
    with suppress(OSError, ValueError), Image.open(path) as image:
        return image.info.get(_MARK[0]) == _MARK[1]
    return False


def encode_drawing(drawing: Image.Image) -> bytes:
    mark, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    mark.add_text(*_MARK)
    drawing.save(buffer, "png", compress_level=3, pnginfo=mark)
    return buffer.getvalue()


class OutputFolder:
    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path}: is a file, not a folder")
        self.path = path
        self.pictures = path / "pictures"
        self._run_file = path / "run.json"
        self._taken_names: set[str] = set()
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def holds_as_drawing(self, file: Path) -> bool:
        return self.pictures.resolve() in file.resolve().parents and is_drawing(file)

    def begin(self, description: Mapping[str, Any]) -> None:
        """Removes what an earlier run derived from its graphs, and records the new one."""
        if self._run_file.exists():
            for name in _DERIVED_FILES:
                (self.path / name).unlink(missing_ok=True)
        for drawing in filter(is_drawing, list(self.pictures.rglob("*.png"))):
            drawing.unlink()
        write_json(self._run_file, {**description, "working_folder": os.getcwd()})

    def continued_from(self, description: Mapping[str, Any]) -> Path | None:
        """The working folder of the run to go on with, or None if there is none."""
        if not self._run_file.exists():
            return None
        content = read_json(self._run_file)
        with located(self._run_file):
            earlier = checks.as_mapping(content, "the file", "working_folder")
        if changed := [key for key, value in description.items() if earlier.get(key) != value]:
            raise InputError(
                f"{self.path}: was begun with other {', '.join(changed)}; "
                "use the same, or start anew without --resume"
            )
        return Path(earlier["working_folder"])

    def reserve_name(self, stem: str) -> str:
        """Files in different folders may share a name, and some file systems ignore case."""
        stem = stem[:60]  # Leaves room within 255 bytes for a number and the suffix.
        names = (stem if n == 1 else f"{stem}-{n}" for n in self._numbers[stem])
        name = next(filter(self._is_free, names))
        self._taken_names.add(name.casefold())
        return name

    def save_drawing(self, encoded: bytes, name: str, frame: int | None) -> None:
        file = f"{name}.png" if frame is None else f"{name}/frame_{frame:06d}.png"
        with atomic_path(self.pictures / file) as partial:
            partial.write_bytes(encoded)

    def _is_free(self, name: str) -> bool:
        if name.casefold() in self._taken_names:
            return False
        files = [self.pictures / f"{name}.png", *(self.pictures / name).glob("frame_*.png")]
        return all(is_drawing(file) for file in files if file.exists())
