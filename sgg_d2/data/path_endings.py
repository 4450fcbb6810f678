"""Finds a file by how its path ends, for records that were made in another folder."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

# By a path's last part, then the one before and so on, until only one path is left: its position.
_Tree = dict[str, "_Tree | int"]
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")


class Fit(NamedTuple):
    """How well a path matches those of a `PathEndings`.

    Attributes:
        position: that of the known path with the longest ending in common, or None if there is
            no such path or more than one.
        length: the number of parts (folders and the file name) in that ending.
        is_whole: whether that ending is the whole path.
    """

    position: int | None
    length: int
    is_whole: bool = False

    @property
    def is_ambiguous(self) -> bool:
        """Whether several known paths match equally well."""
        return self.position is None and self.length > 0


class PathEndings:
    """An index of paths, with either kind of slash, that is searched by how a path ends.

    Attributes:
        paths: the known paths, in the given order.
        repeated: those that were given more than once, which then match nothing.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self.paths = list(paths)
        self.repeated: list[str] = []
        self._tree: _Tree = {}
        for position in range(len(self.paths)):
            self._add(position)

    def find(self, path: str) -> Fit:
        """Finds the known path that has the most trailing parts in common with `path`."""
        parts, node = _backwards(path), self._tree
        for depth, part in enumerate(parts):
            branch = node.get(part)
            if branch is None:
                return Fit(None, depth)
            if isinstance(branch, int):
                pairs = zip(parts, _backwards(self.paths[branch]), strict=False)
                length = next((at for at, (a, b) in enumerate(pairs) if a != b), len(parts))
                return Fit(branch, length, length == len(parts))
            node = branch
        return Fit(None, len(parts))

    def _add(self, position: int) -> None:
        node = self._tree
        for depth, part in enumerate(_backwards(self.paths[position]), start=1):
            branch = node.setdefault(part, position)
            if branch == position:
                return
            if isinstance(branch, int):
                next_part = _backwards(self.paths[branch])[depth : depth + 1]
                branch = node[part] = dict.fromkeys(next_part, branch)
            node = branch
        self.repeated.append(self.paths[position])


def match_by_ending(names: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    """Pairs paths of another machine with files here. Returns the file of each name that has one.

    A name and a file belong together if each is the other's best fit, and they are not in the
    folders of different splits.
    """
    of_names, of_files = PathEndings(names), PathEndings(files if names else ())
    pairs = {}
    for position, name in enumerate(names):
        if (best := of_files.find(name).position) is not None:
            is_mutual = of_names.find(files[best]).position == position
            if is_mutual and not name_other_splits(name, files[best]):
                pairs[name] = files[best]
    return pairs


def ends_with(path: str, name: str) -> bool:
    """Says whether a path ends with all the folders and the file that a name has."""
    parts = _backwards(f"/{name}")[:-1]
    return _backwards(path)[: len(parts)] == parts


def splits_in(text: str) -> set[str]:
    """Returns which of "train", "val" and "test" a path or a folder's name mentions."""
    return set(_SPLIT.findall(text.lower()))


def parting_folders(first: str, second: str) -> tuple[str, str]:
    """Returns the last folders in which two paths differ, or two empty names if there are none."""
    pairs = zip(_backwards(first)[1:], _backwards(second)[1:], strict=False)
    return next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))


def name_other_splits(first: str, second: str) -> bool:
    """Says whether two paths part at the folders of different splits, as val/1.jpg, test/1.jpg."""
    ours, theirs = map(splits_in, parting_folders(first, second))
    return bool(ours and theirs and ours.isdisjoint(theirs))


def _backwards(path: str) -> list[str]:
    return os.path.abspath(path.replace("\\", "/").replace("//", "/")).split(os.sep)[::-1]
