"""Finds the images and videos that a command names: as files, in folders and in lists of paths.

Listing touches no image, so that a shard of a large input looks only at its own.
"""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sgg_d2.batch.output_folder import OutputFolder, is_drawn_by_a_run
from sgg_d2.data.images import IMAGE_SUFFIXES
from sgg_d2.data.videos import VIDEO_SUFFIXES
from sgg_d2.errors import InputError, abridged
from sgg_d2.utils.files import read_lines, walk_names

logger = logging.getLogger(__name__)

LIST_SUFFIXES = (".txt", ".lst", ".list")
_STANDARD_INPUT = "standard input"


class NamedFile(NamedTuple):
    """An image or a video as the user has named it. It may be absent if it comes from a list.

    Attributes:
        name: its path, as it was found or written.
        listed_in, line: the list of paths that has it, if any, and where.
    """

    name: str
    listed_in: str | None = None
    line: int = 0

    @property
    def place(self) -> str:
        """Names it in messages."""
        return f"{self.listed_in}, line {self.line}" if self.listed_in else str(Path(self.name))

    def find(self) -> Path:
        """Returns its path. A list's relative path starts at the list or else in this folder."""
        beside_list = os.path.join(os.path.dirname(self.listed_in or ""), self.name)
        if beside_list == self.name or os.path.exists(beside_list):
            return Path(beside_list)
        return Path(self.name if os.path.exists(self.name) else beside_list)


def name_files(
    inputs: Sequence[Path], output: Path | None = None, is_for_shards: bool = False
) -> list[NamedFile]:
    """Lists the files of a run, in an order that is the same on every machine.

    Args:
        inputs: files, folders and lists of paths. A list is a file with one of `LIST_SUFFIXES`,
            any file with "@" before its path, or "-" for standard input.
        output: the run's own folder, whose drawings are no input.
        is_for_shards: whether the drawings of all runs are no input. Otherwise a shard would count
            those that other shards have written into the input folder.
    """
    files: list[NamedFile] = []
    for path in inputs:
        if str(path) == "-":
            files += _read_list("/dev/stdin", _STANDARD_INPUT)
        elif str(path).startswith("@") and not path.exists():
            listed_in = os.path.expanduser(str(path)[1:])
            files += _read_list(listed_in, listed_in)
        elif not path.exists():
            raise InputError(f"{path}: no such file or folder")
        elif path.is_dir():
            files += map(NamedFile, _in_folder(path, output, is_for_shards))
        elif path.suffix.lower() in LIST_SUFFIXES:
            files += _read_list(str(path), str(path))
        else:
            files.append(NamedFile(str(path)))
    return files


def _read_list(path: str, listed_in: str) -> list[NamedFile]:
    """Reads a path from each line, without blank lines, and with a repeated path only once."""
    files: dict[str, NamedFile] = {}
    repeats = []
    for number, line in enumerate(read_lines(path), start=1):
        if "\0" in line:
            raise InputError(f"{listed_in}, line {number}: is no path; put one on each line")
        if name := _as_path(line):
            file = NamedFile(name, listed_in, number)
            if files.setdefault(name.removeprefix("./"), file) is not file:
                repeats.append(number)
    if not files:
        raise InputError(f"{listed_in}: lists no paths")
    if repeats:
        message = "%s: a path that is repeated is done once; passing over line %s"
        logger.warning(message, listed_in, abridged(repeats))
    return list(files.values())


def _as_path(line: str) -> str:
    """Strips what editors, shells and Windows's "Copy as path" put around a path."""
    name = line.lstrip("\ufeff").strip()  # Lists that were joined have a BOM in the middle.
    if len(name) > 1 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1]
    name = os.fsdecode(name.encode())  # So that it is found in a locale other than UTF-8 too.
    return os.path.expanduser(name if "/" in name else name.replace("\\", "/"))


def _in_folder(folder: Path, output: Path | None, is_for_shards: bool) -> list[str]:
    found = sorted(walk_names(str(folder), set()), key=lambda name: name.replace(os.sep, "\0"))
    known = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    files = [name for name in found if _suffix(name) in known]
    if len(files) < len(found):
        others = {_suffix(name) or os.path.basename(name) for name in found} - known
        message = "%s: passing over %d other files (%s)"
        logger.info(message, folder, len(found) - len(files), abridged(sorted(others)))
    if is_for_shards:
        files = [name for name in files if not is_drawn_by_a_run(name)]
    elif output is not None:
        own = OutputFolder(output)
        if own.has_drawings:
            files = [name for name in files if not own.holds_as_drawing(Path(name))]
    if not files:
        raise InputError(f"{folder}: holds no images or videos")
    return files


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()
