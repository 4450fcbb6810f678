"""Which words of a sentence are nouns. Tokens are tagged as they are, so positions stay true."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from sgg_d2.errors import unknown_name
from sgg_d2.topic.text.spacy_model import load_spacy
from sgg_d2.topic.text.tokens import tokenize
from sgg_d2.utils.imports import MissingDependencyError, explain_missing_dependency

NounTagger = Callable[[Sequence[str]], list[bool]]
NOUN_TAGGERS = ("classes", "spacy", "nltk")

_NOUN_TAGS = ("NN", "NNS", "NNP", "NNPS")


def build_noun_tagger(name: str, class_names: Iterable[str] = ()) -> NounTagger:
    """Only "classes" uses the names, and only it needs nothing installed. Each can be pickled."""
    if name not in NOUN_TAGGERS:
        raise unknown_name("noun tagger", name, NOUN_TAGGERS)
    if name == "classes":
        return partial(_tag_class_names, frozenset(map(head_word, class_names)))
    tagger = _tag_with_spacy if name == "spacy" else _tag_with_nltk
    tagger(["dog"])  # Anything that is missing shows now, and not in a loader's worker.
    return tagger


def head_word(name: str) -> str:
    """The "light" of "traffic light"."""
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
