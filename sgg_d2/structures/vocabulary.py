"""The names behind class and predicate indices."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sgg_d2.errors import InputError, unknown_name


@dataclass(frozen=True)
class Vocabulary:
    """Names in index order, without background, which by detectron2's convention comes last."""

    classes: tuple[str, ...]
    predicates: tuple[str, ...]

    def __post_init__(self) -> None:
        for kind, names in (("class", self.classes), ("predicate", self.predicates)):
            for name, count in Counter(names).items():
                if count > 1:
                    raise InputError(f"the {kind} {name!r} is listed {count} times")

    def class_indices(self, names: Iterable[str]) -> list[int]:
        return _indices("class", names, self.classes)

    def predicate_indices(self, names: Iterable[str]) -> list[int]:
        return _indices("predicate", names, self.predicates)

    def union(self, other: "Vocabulary") -> "Vocabulary":
        """This vocabulary, followed by the names that only `other` has."""
        return Vocabulary(
            tuple(dict.fromkeys(self.classes + other.classes)),
            tuple(dict.fromkeys(self.predicates + other.predicates)),
        )


def _indices(kind: str, names: Iterable[str], known: Sequence[str]) -> list[int]:
    index_of = {name: index for index, name in enumerate(known)}
    try:
        return [index_of[name] for name in names]
    except KeyError as error:
        raise unknown_name(kind, str(error.args[0]), known) from None
