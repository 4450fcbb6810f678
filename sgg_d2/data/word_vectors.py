"""Reads word vectors from a GloVe text file."""

import logging
import os
from collections.abc import Container, Iterable
from itertools import islice

import numpy as np

from sgg_d2.errors import InputError, abridged, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, open_text
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


def check_word_vectors_file(path: PathLike, width: int | None = None) -> None:
    """Refuses a path without a file, and a file whose first lines all have another width."""
    file = os.path.expanduser(path)
    if not os.path.exists(file) or os.path.isdir(file):
        raise InputError(
            f"MODEL.RELATION_HEAD.WORD_VECTORS: {path}: there is no such file. The key wants a "
            "GloVe text file, with a word and its numbers on each line, and nothing is downloaded. "
            "It may be left empty, and the label embeddings then start at random"
        )
    if width is not None and os.path.isfile(file):  # A pipe can be read only once.
        with open_text(path) as lines:
            widths = [len(line.split()) - 1 for line in islice(filter(str.strip, lines), 10)]
        if widths and width not in widths:
            raise InputError(
                f"{path}: a word has {widths[-1]} values, "
                f"but MODEL.RELATION_HEAD.EMBEDDING_DIM is {width}"
            )


def read_word_vectors(path: PathLike, names: Iterable[str], width: int) -> dict[str, np.ndarray]:
    """Looks up class names in a GloVe file, and warns of those that it lacks.

    Args:
        path: a text file with a word and its numbers on each line.
        names: what to look up. A name that the file lacks gets the vector of its longest word.
        width: how many numbers a vector must have.

    Returns:
        A (width,) float32 vector for each name that was found.
    """
    check_word_vectors_file(path)
    spellings = {name: _spellings(name) for name in names}
    vectors = _read_words(path, {word for words in spellings.values() for word in words}, width)
    if not vectors:
        raise InputError(f"{path}: has none of the class names; is it a GloVe text file?")
    found = {}
    for name, words in spellings.items():
        if word := next((word for word in words if word in vectors), None):
            found[name] = vectors[word]
    _warn_of_missing(path, spellings, found)
    return found


def read_phrase_vectors(path: PathLike, names: Iterable[str], width: int) -> dict[str, np.ndarray]:
    """Does as `read_word_vectors`, but gives a name the mean of its words that the file has."""
    check_word_vectors_file(path)
    phrases = {name: name.replace("_", " ").split() for name in names}
    words = {word for phrase in phrases.values() for word in phrase}
    vectors = _read_words(path, words | set(map(str.lower, words)), width)
    found = {}
    for name, phrase in phrases.items():
        spelt = (word if word in vectors else word.lower() for word in phrase)
        if known := [vectors[word] for word in spelt if word in vectors]:
            found[name] = np.mean(known, axis=0)
    _warn_of_missing(path, phrases, found)
    return found


def _warn_of_missing(path: PathLike, names: Iterable[str], found: Container[str]) -> None:
    if missing := [name for name in names if name not in found]:
        logger.warning("%s has no vector for %s. They start at random.", path, abridged(missing))


def _spellings(name: str) -> list[str]:
    longest_word = max(name.replace("_", " ").split() or [name], key=len)
    return [name, name.lower(), longest_word, longest_word.lower()]


def _read_words(path: PathLike, wanted: set[str], width: int) -> dict[str, np.ndarray]:
    vectors = {}
    with open_text(path) as file:
        for number, line in enumerate(progress(file, "Reading word vectors", unit="word"), start=1):
            word, *rest = line.split(maxsplit=1) or [""]
            if word not in wanted or word in vectors:
                continue
            values = "".join(rest).split()
            with located(f"{path}, line {number}"):
                if len(values) != width:
                    raise InputError(
                        f"{word!r} has {len(values)} values, "
                        f"but MODEL.RELATION_HEAD.EMBEDDING_DIM is {width}"
                    )
                numbers = [checks.as_number(value, f"each value of {word!r}") for value in values]
            vectors[word] = np.array(numbers, dtype=np.float32)
    return vectors
