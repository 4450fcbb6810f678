"""Finds the image file that an annotation file refers to."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from sgg_d2.data.formats.base import Format, spellings

_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".tif", ".tiff", ".bmp", ".JPG", ".PNG")
_PLAIN_PATH = re.compile(r"\w[\w .-]*" + r"(/\w[\w .-]*)*" * (os.sep == "/"))


class ImageFinder:
    """Looks for images in the folders where a format usually has them.

    Args:
        format_: lists those folders.
        path: the annotation file, to whose folder they are relative.
        split: fills in a folder's {split}.
        override: a folder that the user has named, to search within instead.
    """

    def __init__(self, format_: Format, path: Path, split: str, override: Path | None) -> None:
        ending = path.stem.rpartition("_")[2]
        usual = [
            pattern.format(split=spelling, ending=ending)
            for pattern in format_.image_folders
            for spelling in spellings(split)
        ]
        if override:
            folders = [override / name for name in (".", *usual) if not name.startswith("..")]
        else:
            folders = [(path if path.is_dir() else path.parent) / name for name in usual]
        self.folders = list(filter(Path.is_dir, dict.fromkeys(folders))) or folders[:1]
        self._prefixes = [os.path.join(root, "") if root.parts else "" for root in self.folders]
        self.suffixes = _SUFFIXES if format_.guesses_suffix else ()
        self.is_overridden = override is not None

    def find(self, name: str) -> str:
        """Returns the path of an image, or the first place that was tried if it is absent."""
        if self.is_overridden and PureWindowsPath(name).root:  # Absolute, on any system.
            name = PureWindowsPath(name).name
        for variant in self._variants(name):
            for prefix in self._prefixes:
                if os.path.isfile(path := _join(prefix, variant)):
                    return path
        return _join(self._prefixes[0], name)

    def _variants(self, name: str) -> Iterator[str]:
        yield name
        if "\\" in name:
            yield name.replace("\\", "/")
        stem = os.path.splitext(name)[0]
        yield from (stem + suffix for suffix in self.suffixes)


def _join(prefix: str, name: str) -> str:
    """Joins paths as pathlib does, but skips that slow library for a plain relative path."""
    return prefix + name if _PLAIN_PATH.fullmatch(name) else str(Path(prefix, name))
