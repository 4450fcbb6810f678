"""Reads a pattern such as "* on box", and finds the relations that fit it."""

import difflib
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import combinations

from sgg_d2.errors import InputError, unknown_name
from sgg_d2.structures.scene_graph import FoundRelation, SceneGraph
from sgg_d2.structures.vocabulary import fold

# A subject, a predicate and an object, each as `fold` makes it. None stands for any.
Reading = tuple[str | None, ...]

_MAX_WORDS = 40  # The number of readings grows with the square of this.
# A quotation, a comma or a word. Within a word, as in "man's", a quotation mark is a letter.
_TOKEN = re.compile(r"""(?:"(.*?)"|'(.*?)'|“(.*?)”)(?![^\s,])|,|[^\s,]+""")


class TripletPattern:
    """A subject, a predicate and an object, of which each is a name or "*" for any.

    Names may have several words. A relation fits if the words can be divided into its three names
    in any way, so no list of names is needed. Quotes or commas leave only one way.

    Args:
        text: such as "* on box", "coffee cup in front of *" or "*, parked on, street".
    """

    def __init__(self, text: str) -> None:
        tokens = list(_TOKEN.finditer(text))
        if len(tokens) > _MAX_WORDS:
            raise InputError(f"the pattern has more than {_MAX_WORDS} words")
        commas = [position for position, token in enumerate(tokens) if token[0] == ","]
        cuts, gap = (commas, 1) if commas else (range(len(tokens)), 0)
        self._readings: list[Reading] = []
        for first, second in combinations(cuts, 2):
            parts = tokens[:first], tokens[first + gap : second], tokens[second + gap :]
            if all(map(_is_one_name, parts)):
                self._readings.append(tuple(map(_name_of, parts)))
        if not self._readings:
            raise InputError(
                f"the pattern {text!r} is not a subject, a predicate and an object, each a name or "
                '*; put it last and in quotes, as in "* on box"'
            )

    def find(self, graph: SceneGraph, min_score: float | None = None) -> list[FoundRelation]:
        """Returns the relations that fit, as `SceneGraph.find` does."""
        named = zip(graph.relations, graph.triplets(), strict=True)
        fitting = [edge for edge, names in named if self._fits([x and fold(x) for x in names])]
        return replace(graph, relations=fitting).find(min_score=min_score)

    def unknown_names(self, labels: Collection[str], predicates: Collection[str]) -> list[str]:
        """Says, for the likeliest reading, which names are not among these, and which are near."""
        roles = ("label", labels), ("predicate", predicates), ("label", labels)
        folded = [set(map(fold, known)) for _, known in roles]

        def likelihood(reading: Reading) -> int:
            return sum(
                2
                if name is None or name in known
                else len(difflib.get_close_matches(name, known, 1))
                for name, known in zip(reading, folded, strict=True)
            )

        reading = max(self._readings, key=likelihood)
        return [
            str(unknown_name(kind, name, sorted(spelt))) if spelt else f"there is no {kind} at all"
            for name, (kind, spelt), known in zip(reading, roles, folded, strict=True)
            if name is not None and name not in known
        ]

    def _fits(self, names: list[str | None]) -> bool:
        subject, predicate, object_ = names
        return any(
            wanted[1] in (None, predicate)
            and wanted[0] in (None, subject)
            and wanted[2] in (None, object_)
            for wanted in self._readings
        )


def _is_one_name(tokens: list[re.Match[str]]) -> bool:
    """Says whether these tokens can be one name. A quotation or a star is a whole name."""
    if len(tokens) == 1:
        return tokens[0][0] != ","
    return bool(tokens) and not any(token.lastindex or token[0] in ("*", ",") for token in tokens)


def _name_of(tokens: list[re.Match[str]]) -> str | None:
    if tokens[0][0] == "*":
        return None
    return fold(" ".join(token[token.lastindex or 0] for token in tokens))
