"""Names from different people's files, matched regardless of case and surrounding spaces."""

from collections.abc import Iterable

from sgg_d2.structures.vocabulary import Vocabulary, fold


class Numbering:
    """Numbers the known names from 0, and any others after them as they are met."""

    def __init__(self, known: Iterable[str]) -> None:
        self._numbers: dict[str, int] = {}
        self.number_all(known)
        self.known = tuple(self._numbers)

    def number_all(self, names: Iterable[str]) -> list[int]:
        return [self._numbers.setdefault(fold(name), len(self._numbers)) for name in names]

    def knows(self, name: str) -> bool:
        return self._numbers.get(fold(name), len(self.known)) < len(self.known)

    def unknown(self) -> list[str]:
        return list(self._numbers)[len(self.known) :]


class OpenVocabulary(Vocabulary):
    """The union of vocabularies. It refuses no name: an unknown one gets an index past the end."""

    def __init__(self, *parts: Vocabulary) -> None:
        self.class_numbers = Numbering(name for part in parts for name in part.classes)
        self.predicate_numbers = Numbering(name for part in parts for name in part.predicates)
        super().__init__(self.class_numbers.known, self.predicate_numbers.known)

    def class_indices(self, names: Iterable[str]) -> list[int]:
        return self.class_numbers.number_all(names)

    def predicate_indices(self, names: Iterable[str]) -> list[int]:
        return self.predicate_numbers.number_all(names)

    def knows_triplet(self, triplet: tuple[str, ...]) -> bool:
        subject, predicate, object_ = triplet
        knows_classes = all(map(self.class_numbers.knows, (subject, object_)))
        return knows_classes and self.predicate_numbers.knows(predicate)
