"""How the built-in model reads English: labels become anchors, and predicates concepts.

An *anchor* is one of about a thousand names whose relations the model knows. A *concept* is one of
the relations that it tells apart, such as "riding". The tables come from its checkpoint.

Predicates are looked up in a model-labelled list of wordings. They are not embedded as labels are,
since "left of" and "right of" have nearly the same embedding. A concept that is not asked for
counts towards a wider one, as "riding" does towards "on".
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

# Of a concept's score, a second wording of it in one list gets this share, and a wording from the
# other end or with a verb that adds to it ("worn by", "parked behind") gets these.
_SYNONYM_SHARE = 0.1
_REVERSED_SHARE = 0.4
_NARROWED_SHARE = 0.05

_FILLERS = {"a", "an", "the", "is", "are", "being"}
# Verbs that leave a place true as it is: what is "parked behind" a thing is behind it.
_POSTURES = (
    *("standing", "sitting", "seated", "lying", "laying", "sleeping", "resting", "leaning"),
    *("walking", "running", "driving", "parked", "flying", "floating", "swimming", "hanging"),
    *("growing", "placed", "located", "positioned", "situated", "mounted", "stored", "waiting"),
)
_IRREGULAR_VERBS = {
    **{"ate": "eat", "caught": "catch", "drank": "drink", "drove": "drive", "flew": "fly"},
    **{
        "grew": "grow",
        "had": "has",
        "have": "has",
        "having": "has",
        "held": "hold",
        "hung": "hang",
    },
    **{"ran": "run", "rode": "ride", "sat": "sit", "slept": "sleep", "stood": "stand"},
    **{"swam": "swim", "threw": "throw", "wore": "wear"},
}
# What may follow a head noun to say how it is, as in "car parked" and "door open".
_STATE = re.compile(r"\w{2,}ing|\w{2,}ed|open|shut|empty|full|broken|left|right|large|small")
_PREPOSITION = re.compile(r" (?:of|with|in|on|for|at) ")
_AMOUNTS = re.compile(r"^.*\b(?:pair|piece|slice|group|bunch|pile|stack|herd|flock|row|set)s? of ")
_PLURALS = (("", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("s", ""), ("es", ""))


@dataclass(frozen=True)
class Concept:
    """A relation that the model tells apart from others, with the ways of saying it.

    Attributes:
        name: what `parent` refers to.
        says: its wordings, best first.
        reversed: wordings that state it from the other end, as "worn by" does for "wearing".
        parent: the concept that it counts towards when none of its wordings is asked for.
    """

    name: str
    says: Sequence[str] = ()
    reversed: Sequence[str] = ()
    parent: str | None = None


@dataclass(frozen=True)
class Lexicon:
    """The names and concepts that the model knows, and the rules that find others among them.

    Attributes:
        anchors: names in the form that `plain` gives.
        words: other names, each of which the model holds as a mix of anchors.
        concepts: in the order of the model's tables.
    """

    anchors: Sequence[str] = ()
    words: Sequence[str] = field(default=(), repr=False)
    concepts: Sequence[Concept] = ()

    def find_label(self, label: str) -> int | None:
        """Returns a label's place in the anchors followed by the words, or None if it is unknown.

        Letter case, plurals, numbers and describing words do not matter: "Small_Red_Cars 2" is
        "car". Of several names in one label, as in "sofa/couch", the first known one counts.
        """
        names = re.split(r"[,/;]", re.sub(r"\([^()]*\)", " ", label)) + re.findall(r"\w+", label)
        found = (self._find_name(name) for name in map(plain, names) if name)
        return next((row for row in found if row is not None), None)

    def supports(self, predicate: str) -> bool:
        """Says whether a predicate is a wording of some concept."""
        return self._find_predicate(predicate) is not None

    def route(self, predicates: Sequence[str]) -> np.ndarray:
        """Shares the concepts out among K predicates, regardless of their order.

        Returns:
            (2 * len(concepts), K) how much of each concept a predicate gets. The second half is
            for the concepts from object to subject. An unsupported predicate gets nothing.
        """
        routes = np.zeros((2 * len(self.concepts), len(predicates)), np.float32)
        readings = [
            (reading, name, column)
            for column, name in enumerate(predicates)
            if (reading := self._find_predicate(name))
        ]
        leaders: dict[int, int] = {}
        for (row, rank, share), _, column in sorted(readings):
            rivals = np.count_nonzero(routes[row])
            routes[row, column] = share * (_SYNONYM_SHARE / rivals if rivals else 1)
            if rank < np.inf:
                leaders.setdefault(row, column)
        row_of = {concept.name: row for row, concept in enumerate(self.concepts)}
        for row in range(len(self.concepts)):
            heir = row
            for _ in self.concepts:  # A bound, since a damaged table could hold a circle.
                if heir in leaders or (parent := self.concepts[heir].parent) is None:
                    break
                heir = row_of[parent]
            if heir != row and heir in leaders:
                routes[row, leaders[heir]] = 1
        return routes

    def _find_name(self, name: str) -> int | None:
        """Finds a name by its head noun, which English puts last or just before a preposition."""
        words = _PREPOSITION.split(_AMOUNTS.sub("", name))[0].split()[-4:]
        if len(words) > 1 and _STATE.fullmatch(words[-1]) and not self._is_anchor(words[-1]):
            words = words[:-1] if self._is_anchor(words[-2]) else words
        endings = [name, *(" ".join(words[start:]) for start in range(len(words)))]
        rows = [*self._rows_of(endings), *self._rows_of(["".join(words)])]
        if rows:
            return next((row for row in rows if row < len(self.anchors)), rows[0])
        # A compound such as "minibus". Its head must be an anchor, or any last syllable would pass.
        last = words[-1][-40:] if words else ""
        tails = (last[cut:] for cut in range(3, len(last) - 2) if last[:cut] in self._row_of_name)
        return next((row for row in self._rows_of(list(tails)) if row < len(self.anchors)), None)

    def _is_anchor(self, word: str) -> bool:
        return any(row < len(self.anchors) for row in self._rows_of([word]))

    def _rows_of(self, names: Sequence[str]) -> Iterator[int]:
        for name in names:
            for form in singular_forms(name):
                if form in self._row_of_name:
                    yield self._row_of_name[form]

    def _find_predicate(self, predicate: str) -> tuple[int, float, float] | None:
        """Returns its row of `route`, its rank among the concept's wordings, and its share."""
        words = _predicate_words(predicate)
        if found := self._wordings.get(_stemmed(words)):
            return found
        if _stemmed(words[:1]) not in self._postures:
            return None
        place = self._wordings.get(_stemmed(words[1:]))
        return (place[0], np.inf, _NARROWED_SHARE) if place else None

    @cached_property
    def _postures(self) -> set[str]:
        return {_stemmed([verb]) for verb in _POSTURES}

    @cached_property
    def _row_of_name(self) -> dict[str, int]:
        return {name: row for row, name in enumerate([*self.anchors, *self.words])}

    @cached_property
    def _wordings(self) -> dict[str, tuple[int, float, float]]:
        found: dict[str, tuple[int, float, float]] = {}
        for row, concept in enumerate(self.concepts):
            for route_row, wordings, share in (
                (row, concept.says, 1.0),
                (row + len(self.concepts), concept.reversed, _REVERSED_SHARE),
            ):
                for rank, wording in enumerate(wordings):
                    found.setdefault(_stemmed(_predicate_words(wording)), (route_row, rank, share))
        return found


def plain(name: str) -> str:
    """Writes a name as lower-case words: "TrafficLight_2" becomes "traffic light"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return " ".join(re.findall(r"[^\W\d_]+", spaced.casefold().replace("'s ", " ")))


def singular_forms(name: str) -> list[str]:
    """Returns the name, and what it would be if it were a regular plural."""
    return [name.removesuffix(end) + singular for end, singular in _PLURALS if name.endswith(end)]


def _predicate_words(predicate: str) -> list[str]:
    return [word for word in plain(predicate).split() if word not in _FILLERS]


def _stemmed(words: Sequence[str]) -> str:
    """Makes all forms of a leading verb alike: "riding on", "rides on" and "ride on"."""
    if not words:
        return ""
    stem = re.sub(r"(?<=..)(ing|(?<!e)ed|es|s|e)$", "", _IRREGULAR_VERBS.get(words[0], words[0]))
    stem = re.sub(r"(.)\1$", r"\1", stem).replace("y", "i")
    return " ".join([stem, *words[1:]])
