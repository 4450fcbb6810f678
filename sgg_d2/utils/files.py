"""Reading text as people save it, and writing files whole or not at all."""

import codecs
import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any

from sgg_d2.errors import MAX_RECORD_CHARACTERS, InputError, located

PathLike = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"


def _detect_encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return json.detect_encoding(start)


@contextmanager
def open_text(path: PathLike) -> Iterator[IO[str]]:
    """Opens UTF-8, UTF-16 or UTF-32 text, with any line ends and with or without a BOM."""
    try:
        with open(path, "rb") as binary:
            encoding = _detect_encoding(binary.read(4))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    try:
        with open(path, encoding=encoding) as file:
            yield file
    except UnicodeError:
        raise InputError(f"{path}: is not Unicode text; save it as UTF-8") from None


def check_record_size(num_characters: int) -> None:
    if num_characters > MAX_RECORD_CHARACTERS:
        raise InputError(f"is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")


def read_lines(path: PathLike) -> Iterator[str]:
    """Yields lines with their ends, and refuses an endless one without holding all of it."""
    with open_text(path) as file:
        for number in count(1):
            line = file.readline(MAX_RECORD_CHARACTERS + 1)
            if not line:
                return
            with located(f"{path}, line {number}"):
                check_record_size(len(line) - line.endswith("\n"))
            yield line


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise InputError(f"invalid JSON at {line}column {error.colno}: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"invalid JSON: {error}") from None


def read_json(path: PathLike) -> Any:
    with open_text(path) as file:
        text = file.read()
    try:
        return parse_json(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@contextmanager
def naming_on_failure(path: PathLike, stand_in: Path | None = None) -> Iterator[None]:
    """A failed write, as to a full disk, does not say which file it was."""
    try:
        yield
    except OSError as error:
        if error.errno and str(error.filename) in (str(None), str(stand_in)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{os.getpid()}{path.suffix}")
    try:
        with naming_on_failure(path, partial):
            yield partial
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any) -> None:
    """Writes strict JSON, in which an undefined figure (NaN) is null."""
    write_text(path, json.dumps(nan_to_none(value), indent=2, ensure_ascii=False) + "\n")


def nan_to_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: nan_to_none(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
