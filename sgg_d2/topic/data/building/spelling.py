"""One spelling for each name, predicate and attribute of Visual Genome."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from sgg_d2.errors import located
from sgg_d2.topic.data.building.regions import synset_word
from sgg_d2.topic.text import normalize_name
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json, read_lines


def read_aliases(path: Path) -> dict[str, str]:
    """Each line is a group of names that stand for its first. The file may be absent."""
    aliases: dict[str, str] = {}
    for line in read_lines(path) if path.is_file() else ():
        group = list(filter(None, map(normalize_name, re.split("[,;\t]", line))))
        aliases |= {name: group[0] for name in group if name not in aliases}
    return aliases


def read_attribute_aliases(path: Path) -> dict[str, str]:
    """An attribute stands for the first lemma of its synset. The file may be absent."""
    content = read_json(path) if path.is_file() else {}
    with located(path):
        return {
            normalize_name(name): normalize_name(synset_word(checks.as_text(synset, repr(name))))
            for name, synset in checks.as_mapping(content, "the file").items()
        }


def spell(stored: object, what: str, aliases: Mapping[str, str]) -> str:
    name = normalize_name(checks.as_name(stored, what))
    return sys.intern(aliases.get(name, name))  # There are millions, but few different ones.
