"""Defines `Vocabulary`, which holds the names behind class and predicate indices."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from sgg_d2.errors import InputError, unknown_name


@dataclass(frozen=True)
class Vocabulary:
    """The names of a model's or a data set's labels, in the order of their indices.

    The background is not listed. By detectron2's convention its index follows the last name's.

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
        """Returns this vocabulary, followed by the names that only `other` has."""
        return Vocabulary(
            tuple(dict.fromkeys(self.classes + other.classes)),
            tuple(dict.fromkeys(self.predicates + other.predicates)),
        )

    @cached_property
    def _index_of_class(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    @cached_property
    def _index_of_predicate(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.predicates)}


def fold(name: str) -> str:
    """Strips a name and folds its case, so that names from different sources can be compared."""
    if not isinstance(name, str):
        raise InputError(f"a label must be a name, not {name!r}")
    return name.strip().casefold()


def _indices(kind: str, names: Iterable[str], index_of: Mapping[str, int]) -> list[int]:
    try:
        return [index_of[name] for name in names]
    except KeyError as error:
        raise unknown_name(kind, str(error.args[0]), index_of) from None
