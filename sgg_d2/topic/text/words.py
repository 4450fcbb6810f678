"""Splits text into words, turns triplets into sentences and back, and numbers the words."""

import string
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from sgg_d2.errors import InputError

UNKNOWN = "<UNK>"
MAX_WORDS = 17  # In a sentence, without the token that ends it.

_NOT_IN_SENTENCES = str.maketrans("", "", "!'*+-.,:;?^`{|}~\N{RIGHT SINGLE QUOTATION MARK}")
_FOLDED = {"é": "e", "è": "e", "ç": "c", "û": "u", "½": "half", "¢": "cent", "°": " degree"}
_IN_NAMES = str.maketrans(_FOLDED | dict.fromkeys(string.punctuation + "™…", ""))


def tokenize(text: str) -> list[str]:
    """Splits text into lower-case words. Punctuation leaves no gap, so "t-shirt" is one word."""
    words = _lower(text).translate(_NOT_IN_SENTENCES).split()
    return [UNKNOWN if word == UNKNOWN.lower() else word for word in words]


def normalize_text(text: str) -> str:
    """Returns the words of `tokenize`, joined by single spaces."""
    return " ".join(tokenize(text))


def normalize_name(name: str) -> str:
    """Returns a class name, predicate or attribute in lower case and without punctuation."""
    return " ".join(_lower(name).translate(_IN_NAMES).split())


def _lower(text: str) -> str:
    """Lowers the case, and makes a letter and its accent one character, however it was typed."""
    return unicodedata.normalize("NFC", text).lower()


_ARTICLES = ("a", "an", "the")
_AUXILIARIES = ("is", "are", "was", "were", "has", "have")


def relational_sentence(
    subject: str,
    predicate: str,
    object: str,
    subject_attribute: str = "",
    object_attribute: str = "",
) -> str:
    """Puts a triplet into words, such as "the brown dog is lying on the sofa"."""
    verb = _predicate_words(predicate)
    if not verb or not _is_finite_verb(verb[0]):
        verb.insert(0, "is")
    before, after = f"the {subject_attribute} {subject}", f"the {object_attribute} {object}"
    return " ".join([*_words(before), *verb, *_words(after)])


UNNAMED = "related to"  # The predicate of a sentence that holds no known one.


class PredicateFinder:
    """Finds which of the given predicates a sentence holds."""

    def __init__(self, predicates: Iterable[str]) -> None:
        self._by_words: dict[tuple[str, ...], str] = {}
        for name in predicates:
            self._by_words.setdefault(tuple(_predicate_words(name) or _words(name)), name)

    def __call__(self, sentence: str) -> str:
        """Returns the longest predicate before an article, or else the longest anywhere.

        A sentence that holds none gives `UNNAMED`.
        """
        words = tuple(tokenize(sentence))
        found = [
            (end < len(words) and words[end] in _ARTICLES, end - start, -start, name)
            for start in range(len(words))
            for end in range(start + 1, len(words) + 1)
            if (name := self._by_words.get(words[start:end]))
        ]
        return max(found)[-1] if found else UNNAMED


def _predicate_words(predicate: str) -> list[str]:
    """Returns the words without a final article, which belongs to the object."""
    words = _words(predicate)
    return words[:-1] if words and words[-1] in _ARTICLES else words


def _words(name: str) -> list[str]:
    return tokenize(name.replace("_", " "))


def _is_finite_verb(word: str) -> bool:
    """Guesses whether a word needs no "is" before it: "wears" does not, but "across" does."""
    return word in _AUXILIARIES or (word.endswith("s") and not word.endswith("ss") and word != "as")


BOUNDARY = 0  # The id that both starts and ends a sentence.


class WordVocabulary:
    """Maps words to token ids and back. Its length is the number of ids, including `BOUNDARY`.

    Attributes:
        words: the words in the order of their ids, from 1. <UNK> stands for any other word, and is
            added at the end if it is not among them.
    """

    def __init__(self, words: Iterable[str]) -> None:
        listed = tuple(words)
        self.words = listed if UNKNOWN in listed else (*listed, UNKNOWN)
        self._ids = {word: number for number, word in enumerate(self.words, start=1)}
        if len(self._ids) < len(self.words):
            word, count = Counter(self.words).most_common(1)[0]
            raise InputError(f"the word {word!r} is listed {count} times")

    @classmethod
    def build(cls, sentences: Iterable[str], min_count: int = 6) -> "WordVocabulary":
        """Keeps the words that occur at least so often, by falling count, then alphabetically."""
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
        """Returns the id of each word of the text, without boundaries."""
        return [self._ids.get(word, self._ids[UNKNOWN]) for word in tokenize(text)]

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the words before the first boundary or padding, joined by spaces."""
        written = takewhile(lambda number: number > BOUNDARY, map(int, ids))
        return " ".join(self.words[number - 1] for number in written)
