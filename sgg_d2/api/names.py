"""Lists of classes and predicates that a user names at run time."""

import csv
import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sgg_d2.errors import MAX_NAMES, InputError, abridged, check_limit, located
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, open_text, parse_json

logger = logging.getLogger(__name__)

Names = PathLike | Iterable[str] | Mapping[int, str]

_FILE_SUFFIXES = (".txt", ".json", ".csv", ".tsv", ".names", ".yaml", ".yml")
_NUMBERED_LINE = re.compile(r"(\d+)\s*[,;:\t]\s*(.+)")


class ListedNames(dict[int, str]):
    """Names under their positions in a list, as opposed to numbers that the user gave them."""


def read_names(source: Names, kind: str) -> dict[int, str]:
    """Reads names in any of the forms that `--classes` and `--predicates` take.

    Args:
        source: the names, or a dictionary from class numbers to them; or one text with commas
            between them; or a file with either of the first two as JSON or YAML, or a name on
            each line, which may follow its number.
        kind: "classes" or "predicates", for messages.

    Returns:
        Each name under its number, which counts from 0 unless the source says otherwise.
    """
    is_file = isinstance(source, os.PathLike) or (
        isinstance(source, str)
        and (os.path.exists(source) or source.lower().endswith(_FILE_SUFFIXES))
        and not ("/" not in source and os.path.isdir(source))  # A folder may be called "dog".
    )
    content: Any = source
    if is_file:
        with open_text(content) as file:
            content = file.read()
    with located(Path(str(source)) if is_file else f"the list of {kind}"):
        if isinstance(content, str):
            content = _parse(content, Path(str(source)).suffix.lower() if is_file else "")
        if not isinstance(content, Iterable):
            raise InputError(f"must be a list of names, not {content!r}")
        numbered = list(content.items() if isinstance(content, Mapping) else enumerate(content))
        check_limit(len(numbered), MAX_NAMES, "names")
        if not numbered:
            raise InputError("has no names")
        names = {} if isinstance(content, Mapping) else ListedNames()
        for place, (key, name) in enumerate(numbered, start=1):
            number = checks.as_integer(key, "a class number", minimum=0)
            names[number] = checks.as_text(name, f"name {place}").strip()
        return names


def distinct_names(names: Iterable[str], kind: str) -> tuple[str, ...]:
    """Sorts names, so that their order changes nothing, and keeps each of them once."""
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[fold(name)].append(name)
    if repeated := [same[0] for same in spellings.values() if len(same) > 1]:
        logger.warning("These %s are listed twice, and used once: %s", kind, _quoted(repeated))
    return tuple(same[0] for _, same in sorted(spellings.items()))


@dataclass(frozen=True)
class PredicateChoice:
    """The predicates that a graph may use.

    Attributes:
        names: as the user spelt them, and as the graph does.
        meanings: what the model is asked for in place of each.
    """

    names: tuple[str, ...]
    meanings: tuple[str, ...]

    @classmethod
    def read(
        cls,
        source: Names,
        predicate_map: Mapping[str, str | None],
        supports: Callable[[str], bool],
        advice: str,
    ) -> "PredicateChoice":
        """Leaves out, with one warning, those that the model does not support.

        Args:
            source: see `read_names`.
            predicate_map: for a predicate, a supported one of the same meaning, or None to drop it.
            supports: whether the model can score a predicate.
            advice: where to find those that it can.
        """
        mapped = {fold(name): meaning for name, meaning in predicate_map.items()}
        asked = distinct_names(read_names(source, "predicates").values(), "predicates")
        meanings = {name: x for name in asked if (x := mapped.get(fold(name), name)) is not None}
        usable = {name: meaning for name, meaning in meanings.items() if supports(meaning)}
        if len(usable) < len(meanings) or not usable:
            lacking = [x for x in meanings.values() if not supports(x)] or asked
            problem = (
                f"does not support {_quoted(lacking)}. "
                "--predicate-map FILE (predicate_map= in Python) maps a predicate to a supported "
                f'one, as in {{"parked near": "next to"}}; {advice}'
            )
            if not usable:
                raise InputError(f"no predicate is left: the model {problem}")
            logger.warning("Some predicates are never listed: the model %s.", problem)
        first_with: dict[str, str] = {}
        for name, meaning in usable.items():
            if (other := first_with.setdefault(fold(meaning), name)) != name:
                raise InputError(
                    f"the predicates {other!r} and {name!r} both stand for {meaning!r}, so the "
                    "model cannot tell them apart; list one of them"
                )
        return cls(tuple(usable), tuple(usable.values()))


def _parse(text: str, suffix: str) -> Any:
    """Reads JSON, YAML, or one row or column of names as a spreadsheet may save it."""
    if suffix in (".yaml", ".yml"):
        try:
            content = yaml.load(text, yaml.BaseLoader)  # With which "on" stays a word.
        except yaml.YAMLError as error:
            raise InputError(f"invalid YAML: {error}") from None
        # The data.yaml of ultralytics has them under this key.
        content = content.get("names", content) if isinstance(content, dict) else content
        return _parse(content, "") if isinstance(content, str) else content
    if suffix == ".json" or text.lstrip().startswith(("[", "{")):
        return parse_json(text)
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;")]
    lines = [line for line in lines if not line.startswith(("# ", "sep="))]
    if len(lines) == 1:
        return _cells(lines[0].replace(";", ",").replace("\t", ","))
    numbered = [_NUMBERED_LINE.fullmatch(line) for line in lines]
    if len(lines) > 1 and all(numbered[1:]):  # The first may be a header.
        rows = [(match[1], match[2]) for match in numbered if match]
        if len(dict(rows)) < len(rows):
            raise InputError("gives one number to several names")
        return {number: _only_cell(name, suffix) for number, name in rows}
    return [_only_cell(line, suffix) for line in lines]


def _only_cell(line: str, suffix: str) -> str:
    cells = [cell for cell in _cells(line.strip(";")) if cell]
    is_table = suffix in (".csv", ".tsv")
    if "\t" in line or (is_table and (len(cells) > 1 or ";" in line.strip(";"))):
        raise InputError(f"has several columns, as in {line!r}; keep only the one with the names")
    # Elsewhere a comma belongs to the name, as in ImageNet's "tabby, tabby cat".
    return ", ".join(cells)


def _cells(line: str) -> Sequence[str]:
    return next(csv.reader([line.rstrip(", ")], skipinitialspace=True))


def _quoted(names: Iterable[str]) -> str:
    return abridged(map(repr, names), 50)
