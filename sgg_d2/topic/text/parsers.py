"""The (subject, object) pairs that captions mention. Importance ignores the predicate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, pairwise, product
from pathlib import Path
from typing import Any

from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.errors import InputError, located
from sgg_d2.topic.text.spacy_model import load_spacy
from sgg_d2.topic.text.taggers import build_noun_tagger
from sgg_d2.topic.text.tokens import tokenize
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike

NounPair = tuple[str, str]
# From an image's id and its captions to the pairs of each caption.
CaptionParser = Callable[[str, Sequence[str]], list[list[NounPair]]]

_Token = Any  # spaCy's
_NOUNS, _VERBS = ("NOUN", "PROPN"), ("VERB", "AUX")


class NounOrderParser:
    """Pairs each class name in a caption with the next one. It needs nothing installed."""

    def __init__(self, class_names: Iterable[str]) -> None:
        self.tag = build_noun_tagger("classes", class_names)

    def __call__(self, image_id: str, captions: Sequence[str]) -> list[list[NounPair]]:
        return [
            list(pairwise(compress(words, self.tag(words)))) for words in map(tokenize, captions)
        ]


class FileParser:
    """Reads another parser's output: {image id: [[[subject, predicate, object], ...], ...]}."""

    def __init__(self, path: PathLike) -> None:
        self.pairs: dict[str, list[list[NounPair]]] = {}
        for image_id, captions in read_entries(Path(path)):
            if not isinstance(image_id, str):
                raise InputError(f"{path}: must be a JSON object whose keys are image ids")
            with located(f"{path}, image {image_id}"):
                self.pairs[image_id.strip()] = [
                    list(map(_ends, checks.as_list(triples, "the triples of a caption")))
                    for triples in checks.as_list(captions, "the entry")
                ]

    def __call__(self, image_id: str, captions: Sequence[str]) -> list[list[NounPair]]:
        return self.pairs.get(image_id, [])


def _ends(triple: Any) -> NounPair:
    if not isinstance(triple, list) or len(triple) != 3:
        raise InputError(f"a triple must be [subject, predicate, object], not {triple!r:.60}")
    return checks.as_text(triple[0], "a subject"), checks.as_text(triple[2], "an object")


class DependencyParser:
    """Pairs the lemmas of nouns that a verb or a preposition joins in spaCy's parse."""

    def __init__(self) -> None:
        self.pipeline = load_spacy()

    def __call__(self, image_id: str, captions: Sequence[str]) -> list[list[NounPair]]:
        return [
            list(dict.fromkeys(pair for token in document for pair in _pairs_at(token)))
            for document in self.pipeline.pipe(" ".join(each.lower().split()) for each in captions)
        ]


def _pairs_at(token: _Token) -> Iterator[NounPair]:
    if token.pos_ in (*_NOUNS, *_VERBS):
        subjects = _subjects(token) if token.pos_ in _VERBS else [token]
        yield from product(_noun_lemmas(subjects), _noun_lemmas(_objects(token)))


def _subjects(verb: _Token) -> list[_Token]:
    own = [child for child in verb.children if child.dep_ in ("nsubj", "nsubjpass")]
    if verb.dep_ in ("acl", "relcl") and not _noun_lemmas(own):  # "a man who rides", or "riding"
        return [verb.head]
    if not own and verb.dep_ in ("conj", "advcl", "xcomp"):  # "sits and eats", "sits eating"
        return _subjects(verb.head) if verb.head.pos_ in _VERBS else [verb.head]
    return own


def _objects(token: _Token) -> Iterator[_Token]:
    """Direct objects, and those at the end of a chain such as "next to" or "out of"."""
    for child in token.children:
        if child.dep_ in ("dobj", "pobj"):
            yield child
        elif child.dep_ in ("prep", "agent", "advmod", "acomp") and child.pos_ not in _NOUNS:
            yield from _objects(child)


def _noun_lemmas(tokens: Iterable[_Token]) -> list[str]:
    """Nouns that "and" joins share their roles."""
    together = (each for token in tokens for each in (token, *token.conjuncts))
    return [each.lemma_ for each in together if each.pos_ in _NOUNS]
