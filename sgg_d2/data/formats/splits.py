"""Telling a file's split from its name."""

import re
from pathlib import Path

SPLITS = ("train", "val", "test")

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def standard_split(name: str) -> str:
    return _SYNONYMS.get(name, name)


def spellings(split: str) -> list[str]:
    return [split, *(word for word, meaning in _SYNONYMS.items() if meaning == split)]


def split_of(path: Path) -> str:
    """The split that the file's name mentions, or that its folder is called, or else its stem."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
    for candidates in (words, [path.parent.name.lower()]):
        mentioned = set(map(standard_split, candidates)).intersection(SPLITS)
        if len(mentioned) == 1:
            return mentioned.pop()
    return path.stem
