"""Finds the nouns of a sentence, and the (subject, object) pairs that a caption mentions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from itertools import compress, pairwise, product
from pathlib import Path
from typing import Any

from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.topic.text.words import tokenize
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.imports import MissingDependencyError, explain_missing_dependency

_MODEL = "en_core_web_sm"


@cache
def load_spacy() -> Any:
    """Loads spaCy's small English pipeline, once."""
    with explain_missing_dependency():
        import_module("spacy")
        return import_module(_MODEL).load(exclude=["ner"])


NounTagger = Callable[[Sequence[str]], list[bool]]
NOUN_TAGGERS = ("classes", "spacy", "nltk")

_NOUN_TAGS = ("NN", "NNS", "NNP", "NNPS")


def build_noun_tagger(name: str, class_names: Iterable[str] = ()) -> NounTagger:
    """Returns a function that tells which of a sentence's tokens are nouns. It can be pickled.

    Args:
        name: one of `NOUN_TAGGERS`. Only "classes" needs nothing installed.
        class_names: for "classes", the names whose last words count as nouns.
    """
    if name not in NOUN_TAGGERS:
        raise unknown_name("noun tagger", name, NOUN_TAGGERS)
    if name == "classes":
        return partial(_tag_class_names, frozenset(map(head_word, class_names)))
    tagger = _tag_with_spacy if name == "spacy" else _tag_with_nltk
    tagger(["dog"])  # Anything that is missing shows now, and not in a loader's worker.
    return tagger


def head_word(name: str) -> str:
    """Returns the last word of a name, such as the "light" of "traffic light"."""
    return "".join(tokenize(name.replace("_", " "))[-1:])


def _tag_class_names(nouns: frozenset[str], tokens: Sequence[str]) -> list[bool]:
    return [token in nouns or token.removesuffix("s") in nouns for token in tokens]


def _tag_with_spacy(tokens: Sequence[str]) -> list[bool]:
    pipeline = load_spacy()
    from spacy.tokens import Doc

    document = pipeline(Doc(pipeline.vocab, words=list(tokens)), disable=["parser", "lemmatizer"])
    return [token.tag_ in _NOUN_TAGS for token in document]


def _tag_with_nltk(tokens: Sequence[str]) -> list[bool]:
    with explain_missing_dependency():
        import nltk
    try:
        return [tag in _NOUN_TAGS for _, tag in nltk.pos_tag(list(tokens))]
    except LookupError:
        raise MissingDependencyError(
            "NLTK's tagger is not installed. Get it with: "
            "python -m nltk.downloader averaged_perceptron_tagger_eng"
        ) from None


NounPair = tuple[str, str]
# From an image's id and its captions to the pairs of each caption.
CaptionParser = Callable[[str, Sequence[str]], list[list[NounPair]]]

_Token = Any  # spaCy's
_NOUNS, _VERBS = ("NOUN", "PROPN"), ("VERB", "AUX")


class NounOrderParser:
    """A `CaptionParser` that pairs each class name with the next. It needs nothing installed."""

    def __init__(self, class_names: Iterable[str]) -> None:
        self.tag = build_noun_tagger("classes", class_names)

    def __call__(self, image_id: str, captions: Sequence[str]) -> list[list[NounPair]]:
        return [
            list(pairwise(compress(words, self.tag(words)))) for words in map(tokenize, captions)
        ]


class FileParser:
    """A `CaptionParser` that looks up another parser's output in a JSON file.

    The file maps an image's id to a list of [subject, predicate, object] triples for each of its
    captions.
    """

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
    """A `CaptionParser` that pairs the lemmas of nouns which a verb or a preposition joins.

    It needs spaCy, for the dependency parse.
    """

    def __init__(self) -> None:
        self.pipeline = load_spacy()

    def __call__(self, image_id: str, captions: Sequence[str]) -> list[list[NounPair]]:
        return [
            list(dict.fromkeys(pair for token in document for pair in _pairs_at(token)))
            for document in self.pipeline.pipe(" ".join(text.lower().split()) for text in captions)
        ]


def _pairs_at(token: _Token) -> Iterator[NounPair]:
    if token.pos_ in (*_NOUNS, *_VERBS):
        subjects = _subjects(token) if token.pos_ in _VERBS else [token]
        yield from product(_noun_lemmas(subjects), _noun_lemmas(_objects(token)))


def _subjects(verb: _Token) -> list[_Token]:
    subjects = [child for child in verb.children if child.dep_ in ("nsubj", "nsubjpass")]
    if verb.dep_ in ("acl", "relcl") and not _noun_lemmas(subjects):
        return [verb.head]  # "a man who rides", or "a man riding"
    if not subjects and verb.dep_ in ("conj", "advcl", "xcomp"):  # "sits and eats", "sits eating"
        return _subjects(verb.head) if verb.head.pos_ in _VERBS else [verb.head]
    return subjects


def _objects(token: _Token) -> Iterator[_Token]:
    """Yields direct objects, and those at the end of a chain such as "next to" or "out of"."""
    for child in token.children:
        if child.dep_ in ("dobj", "pobj"):
            yield child
        elif child.dep_ in ("prep", "agent", "advmod", "acomp") and child.pos_ not in _NOUNS:
            yield from _objects(child)


def _noun_lemmas(tokens: Iterable[_Token]) -> list[str]:
    """Returns the lemmas of the nouns among the tokens, and of those that "and" joins to them."""
    together = (word for token in tokens for word in (token, *token.conjuncts))
    return [word.lemma_ for word in together if word.pos_ in _NOUNS]
