"""The words behind a captioner's token ids."""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from sgg_d2.errors import InputError
from sgg_d2.topic.text.tokens import UNKNOWN, tokenize

BOUNDARY = 0  # The id that both starts and ends a sentence.


class WordVocabulary:
    """`words[0]` has the id 1. The length is the number of ids, with the boundary's."""

    def __init__(self, words: Iterable[str]) -> None:
        """<UNK> is added at the end if it is not among the words."""
        listed = tuple(words)
        self.words = listed if UNKNOWN in listed else (*listed, UNKNOWN)
        self._ids = {word: number for number, word in enumerate(self.words, start=1)}
        if len(self._ids) < len(self.words):
            word, count = Counter(self.words).most_common(1)[0]
            raise InputError(f"the word {word!r} is listed {count} times")

    @classmethod
    def build(cls, sentences: Iterable[str], min_count: int = 6) -> "WordVocabulary":
        """The words that occur at least so often, by falling count and then alphabetically."""
        counts = Counter(word for sentence in sentences for word in tokenize(sentence))
        kept = [word for word, count in counts.items() if count >= min_count and word != UNKNOWN]
        return cls(sorted(kept, key=lambda word: (-counts[word], word)))

    def __len__(self) -> int:
        return len(self.words) + 1

    def __contains__(self, word: str) -> bool:
        return word in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WordVocabulary) and self.words == other.words

    def encode(self, text: str) -> list[int]:
        """An id for each word, without boundaries."""
        return [self._ids.get(word, self._ids[UNKNOWN]) for word in tokenize(text)]

    def decode(self, ids: Iterable[int]) -> str:
        """The words before the first boundary or padding."""
        spoken = takewhile(lambda number: number > BOUNDARY, map(int, ids))
        return " ".join(self.words[number - 1] for number in spoken)
