"""Reads the nouns of WordNet 3.0 (Miller, 1995).

Its files are read directly, since NLTK cannot open the copy that Linux distributions ship.
"""

import os
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from sgg_d2.errors import InputError
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.imports import MissingDependencyError

_FILES = ("index.noun", "data.noun", "noun.exc")
_SYSTEM_FOLDERS = ("/usr/share/wordnet", "/usr/local/WordNet-3.0")
_PARENT_POINTERS = ("@", "@i")
# The endings of plurals, each with its singular's.
_ENDINGS = (
    *(("s", ""), ("ses", "s"), ("ves", "f"), ("xes", "x"), ("zes", "z")),
    *(("ches", "ch"), ("shes", "sh"), ("men", "man"), ("ies", "y")),
)
_Folder = Path | zipfile.Path


class WordNet:
    """Tells whether two nouns can name the same thing.

    Args:
        folder: where WordNet's files are. By default they are looked for in $WNSEARCHDIR, in the
            system's folders and in NLTK's.
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        found = _find(folder)
        try:
            index, data, irregular = (list(_rows(found / name)) for name in _FILES)
            self._senses = {row[0]: row[-int(row[2]) :] for row in index}
            self._parents = {row[0]: _parents(row) for row in data}
        except (ValueError, IndexError):
            raise InputError(f"{found}: its files are not in WordNet's format") from None
        self._singulars = {row[0]: row[1:] for row in irregular}
        self._meanings = cache(self._look_up)

    def compatible(self, first: str, second: str) -> bool:
        """Returns whether a sense of one noun is a sense of the other, or an ancestor of one."""
        (senses, lineage), (other_senses, other_lineage) = map(self._meanings, (first, second))
        return bool(senses & other_lineage or other_senses & lineage)

    def _look_up(self, noun: str) -> tuple[set[str], set[str]]:
        """Returns the senses of the noun's lemma, and those together with all their ancestors."""
        lemma = min(self._base_forms("_".join(noun.lower().split())), key=len, default="")
        senses = {sense for form in self._base_forms(lemma) for sense in self._senses[form]}
        lineage: set[str] = set()
        generation = senses
        while generation:
            lineage |= generation
            generation = {up for node in generation for up in self._parents.get(node, ())} - lineage
        return senses, lineage

    def _base_forms(self, word: str) -> list[str]:
        singulars = self._singulars.get(word) or [
            word.removesuffix(plural) + singular
            for plural, singular in _ENDINGS
            if word.endswith(plural)
        ]
        return [form for form in (word, *singulars) if form in self._senses]


def _rows(file: _Folder) -> Iterator[list[str]]:
    """Yields the fields of each entry without its definition. The indented licence is skipped."""
    for line in file.read_text(encoding="utf-8").splitlines():
        if line and not line.startswith(" "):
            yield line.partition("|")[0].split()


def _parents(row: list[str]) -> list[str]:
    return [row[at + 1] for at, field in enumerate(row) if field in _PARENT_POINTERS]


def _find(named: PathLike | None) -> _Folder:
    for place in [Path(named).expanduser()] if named else _usual_places():
        root = zipfile.Path(place) if zipfile.is_zipfile(place) else place
        for folder in (root, root / "dict", root / "wordnet"):
            if all((folder / name).exists() for name in _FILES):
                return folder
    if named:
        raise InputError(f"{named}: lacks WordNet's files {', '.join(_FILES)}")
    raise MissingDependencyError(
        "WordNet is not installed. Get it with: apt install wordnet-base, "
        "or pip install nltk && python -m nltk.downloader wordnet"
    )


def _usual_places() -> Iterator[Path]:
    yield from map(Path, filter(None, (os.getenv("WNSEARCHDIR"), *_SYSTEM_FOLDERS)))
    for root in filter(None, (*os.getenv("NLTK_DATA", "").split(os.pathsep), "~/nltk_data")):
        corpora = Path(root, "corpora").expanduser()
        yield from (corpora, corpora / "wordnet.zip")
