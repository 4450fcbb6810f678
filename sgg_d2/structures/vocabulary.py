"""Defines `Vocabulary`, the names behind labels, and the rule for when two names are one.

Of names that `fold` makes equal, a file keeps its commonest spelling, and several files the first
one's. Those that a checkpoint or a file's own list of classes tells apart, such as "A" and "a",
stay apart, and an exact match wins.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from sgg_d2.errors import InputError, unknown_name


@dataclass(frozen=True)
class Vocabulary:
    """The names of a model's or a data set's labels, in the order of their indices.

    The background is not listed. By detectron2's convention its index follows the last name's.
    A name is looked up as it is spelt and, failing that, by `fold`.

    Attributes:
        classes: the distinct names of object classes.
        predicates: the distinct names of relations.
    """

    classes: tuple[str, ...]
    predicates: tuple[str, ...]

    def __post_init__(self) -> None:
        for kind, names in (("class", self.classes), ("predicate", self.predicates)):
            for name, count in Counter(names).items():
                if count > 1:
                    raise InputError(f"the {kind} {name!r} is listed {count} times")

    def class_indices(self, names: Iterable[str]) -> list[int]:
        """Returns the index of each class name, and raises an `InputError` for an unknown one."""
        return _indices("class", names, self._index_of_class)

    def predicate_indices(self, names: Iterable[str]) -> list[int]:
        """Returns the index of each predicate, and raises an `InputError` for an unknown one."""
        return _indices("predicate", names, self._index_of_predicate)

    def union(self, other: "Vocabulary") -> "Vocabulary":
        """Returns this vocabulary, followed by the names that only `other` has.

        Names that either of the two tells apart, such as "A" and "a", stay apart.
        """
        return Vocabulary(
            _joined(self.classes, other.classes), _joined(self.predicates, other.predicates)
        )

    def respellings(self, other: "Vocabulary") -> dict[str, str]:
        """Returns the names of `other` that this vocabulary spells otherwise, and its spellings."""
        return {
            name: index.names[found]
            for names, index in (
                (other.classes, self._index_of_class),
                (other.predicates, self._index_of_predicate),
            )
            for name in names
            if (found := index.get(name)) is not None and index.names[found] != name
        }

    @cached_property
    def _index_of_class(self) -> "NameIndex":
        return NameIndex(self.classes)

    @cached_property
    def _index_of_predicate(self) -> "NameIndex":
        return NameIndex(self.predicates)


def fold(name: str) -> str:
    """Returns the form in which names are compared.

    Two names are the same if they differ only in letter case, in white space, or in how Unicode
    composes their characters.
    """
    if not isinstance(name, str):
        raise InputError(f"a label must be a name, not {name!r}")
    return _folded(name)


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    visible = unicodedata.normalize("NFKC", name).replace("\u200b", "").replace("\ufeff", "")
    return " ".join(unicodedata.normalize("NFKC", visible.casefold()).split())


class NameIndex:
    """Finds the position of a name in a list. An exact match wins over one by `fold`.

    Attributes:
        names: the list.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._exact: dict[str, int] = {}
        self._folded: dict[str, int] = {}
        for name in names:
            self.append(name)

    def get(self, name: str) -> int | None:
        """Returns the name's position, or None if no name of the list is the same."""
        exact = self._exact.get(name) if isinstance(name, str) else None
        return self._folded.get(fold(name)) if exact is None else exact

    def append(self, name: str) -> int:
        """Adds a name to the list, and returns its position."""
        position = len(self.names)
        self.names.append(name)
        self._exact.setdefault(name, position)
        self._folded.setdefault(fold(name), position)
        return position


def common_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Maps each of the counted names to the most frequent one that is the same by `fold`."""
    best: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        best.setdefault(fold(name), name)
    return {name: best[fold(name)] for name in counts}


def _joined(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    in_first, in_second = set(map(fold, first)), Counter(map(fold, second))
    new = (name for name in second if fold(name) not in in_first or in_second[fold(name)] > 1)
    return tuple(dict.fromkeys((*first, *new)))


def _indices(kind: str, names: Iterable[str], index: NameIndex) -> list[int]:
    found = []
    for name in names:
        if (position := index.get(name)) is None:
            raise unknown_name(kind, name, index.names)
        found.append(position)
    return found
