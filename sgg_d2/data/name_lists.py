"""Reads a list of class or predicate names, as a user types it or a tool saves it."""

import csv
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from sgg_d2.errors import MAX_NAMES, InputError, check_limit, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, open_text, parse_json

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
