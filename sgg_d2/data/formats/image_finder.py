"""Finding the image file that an annotation file means."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from sgg_d2.data.formats.base import Format, spellings

_SUFFIXES = (".jpg", ".jpeg", ".png", ".gif", ".webp", ".tif", ".tiff", ".bmp", ".JPG", ".PNG")
_PLAIN_PATH = re.compile(r"\w[\w .-]*" + r"(/\w[\w .-]*)*" * (os.sep == "/"))


class ImageFinder:
    def __init__(self, format_: Format, path: Path, split: str, override: Path | None) -> None:
        """Looks in the format's usual folders, around the file `path` or within `override`."""
        ending = path.stem.rpartition("_")[2]
        usual = [
            each.format(split=spelling, ending=ending)
            for each in format_.image_folders
            for spelling in spellings(split)
        ]
        if override:
            folders = [override / each for each in (".", *usual) if not each.startswith("..")]
        else:
            folders = [path.parent / each for each in usual]
        self.folders = [each for each in dict.fromkeys(folders) if each.is_dir()] or folders[:1]
        self._prefixes = [os.path.join(each, "") if each.parts else "" for each in self.folders]
        self.suffixes = _SUFFIXES if format_.guesses_suffix else ()
        self.is_overridden = override is not None

    def find(self, name: str) -> str:
        """The path of the image, or where it would best be if it is absent."""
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
    """As pathlib joins them, which is slow, and needless for a plain relative path."""
    return prefix + name if _PLAIN_PATH.fullmatch(name) else str(Path(prefix, name))
