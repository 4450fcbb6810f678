"""Finds a file by how its path ends, for records that were made in another folder."""

import os
from collections.abc import Iterable
from typing import NamedTuple

# By a path's last part, then the one before and so on, until only one path is left: its position.
_Tree = dict[str, "_Tree | int"]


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


def _backwards(path: str) -> list[str]:
    return os.path.abspath(path.replace("\\", "/")).split(os.sep)[::-1]
