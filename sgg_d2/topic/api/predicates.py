"""A record's relations need a predicate, and a captioner writes only sentences."""

from collections.abc import Iterable

from sgg_d2.topic.text import tokenize

_ARTICLES = ("a", "an", "the")
UNNAMED = "related to"


class PredicateFinder:
    """Finds the predicate of the training data that a sentence holds."""

    def __init__(self, predicates: Iterable[str]) -> None:
        self._by_words: dict[tuple[str, ...], str] = {}
        for name in predicates:
            words = tokenize(name.replace("_", " "))
            self._by_words.setdefault(tuple(words[:-1] if _ends_in_article(words) else words), name)

    def __call__(self, sentence: str) -> str:
        """The longest that leads up to an article, or else the longest anywhere."""
        words = tuple(tokenize(sentence))
        found = [
            (end < len(words) and words[end] in _ARTICLES, end - start, -start, name)
            for start in range(len(words))
            for end in range(start + 1, len(words) + 1)
            if (name := self._by_words.get(words[start:end]))
        ]
        return max(found)[-1] if found else UNNAMED


def _ends_in_article(words: list[str]) -> bool:
    return len(words) > 1 and words[-1] in _ARTICLES
