"""Lists of classes and predicates that a user names at run time."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from sgg_d2.data.name_lists import ListedNames, Names, read_names
from sgg_d2.errors import InputError, abridged
from sgg_d2.structures.vocabulary import fold

__all__ = ["ListedNames", "Names", "PredicateChoice", "distinct_names", "read_names"]

logger = logging.getLogger(__name__)


def distinct_names(names: Iterable[str], kind: str) -> tuple[str, ...]:
    """Sorts names, so that their order changes nothing, and keeps each of them once."""
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[fold(name)].append(name)
    if repeated := [same[0] for same in spellings.values() if len(same) > 1]:
        logger.warning("These %s are listed twice, and used once: %s", kind, _quoted(repeated))
    return tuple(same[0] for _, same in sorted(spellings.items()))


@dataclass(frozen=True)
class PredicateChoice:
    """The predicates that a graph may use.

    Attributes:
        names: as the user spelt them, and as the graph does.
        meanings: what the model is asked for in place of each.
    """

    names: tuple[str, ...]
    meanings: tuple[str, ...]

    @classmethod
    def read(
        cls,
        source: Names,
        predicate_map: Mapping[str, str | None],
        supports: Callable[[str], bool],
        advice: str,
    ) -> "PredicateChoice":
        """Leaves out, with one warning, those that the model does not support.

        Args:
            source: see `read_names`.
            predicate_map: for a predicate, a supported one of the same meaning, or None to drop it.
            supports: whether the model can score a predicate.
            advice: where to find those that it can.
        """
        mapped = {fold(name): meaning for name, meaning in predicate_map.items()}
        asked = distinct_names(read_names(source, "predicates").values(), "predicates")
        meanings = {name: x for name in asked if (x := mapped.get(fold(name), name)) is not None}
        usable = {name: meaning for name, meaning in meanings.items() if supports(meaning)}
        if len(usable) < len(meanings) or not usable:
            lacking = [x for x in meanings.values() if not supports(x)] or asked
            problem = (
                f"does not support {_quoted(lacking)}. "
                "--predicate-map FILE (predicate_map= in Python) maps a predicate to a supported "
                f'one, as in {{"parked near": "next to"}}; {advice}'
            )
            if not usable:
                raise InputError(f"no predicate is left: the model {problem}")
            logger.warning("Some predicates are never listed: the model %s.", problem)
        first_with: dict[str, str] = {}
        for name, meaning in usable.items():
            if (other := first_with.setdefault(fold(meaning), name)) != name:
                raise InputError(
                    f"the predicates {other!r} and {name!r} both stand for {meaning!r}, so the "
                    "model cannot tell them apart; list one of them"
                )
        return cls(tuple(usable), tuple(usable.values()))


def _quoted(names: Iterable[str]) -> str:
    return abridged(map(repr, names), 50)
