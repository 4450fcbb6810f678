"""Reads text in any Unicode encoding, and writes files either whole or not at all."""

import json
import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from sgg_d2.errors import MAX_RECORD_CHARACTERS, InputError, located

logger = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"  # Starts the name of a file that is still being written.


@contextmanager
def open_text(path: PathLike) -> Iterator[IO[str]]:
    """Opens UTF-8, UTF-16 or UTF-32 text, with any line ends and with or without a BOM.

    The file is opened only once, so it may be a pipe.

    Raises:
        InputError: if the file cannot be opened, or turns out not to be Unicode text.
    """
    try:
        binary = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    try:
        with binary, TextIOWrapper(binary, json.detect_encoding(binary.peek(4))) as file:
            yield file
    except UnicodeError:
        raise InputError(f"{path}: is not Unicode text; save it as UTF-8") from None


def check_record_size(num_characters: int) -> None:
    """Raises an `InputError` if a line or a JSON record is too long to hold in memory."""
    if num_characters > MAX_RECORD_CHARACTERS:
        raise InputError(f"is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")


def read_lines(path: PathLike) -> Iterator[str]:
    """Yields lines with their ends, and refuses an endless one without holding all of it."""
    with open_text(path) as file:
        lines = iter(lambda: file.readline(MAX_RECORD_CHARACTERS + 1), "")
        for number, line in enumerate(lines, start=1):
            with located(f"{path}, line {number}"):
                check_record_size(len(line) - line.endswith("\n"))
            yield line


def parse_json(text: str) -> Any:
    """Parses JSON text. A syntax error becomes an `InputError` that gives its position."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise InputError(f"invalid JSON at {line}column {error.colno}: {error.msg}") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"invalid JSON: {error}") from None


def invalid_yaml(error: Exception) -> InputError:
    """Returns the error for text that PyYAML could not read, with the line if that is known."""
    mark = getattr(error, "problem_mark", None)
    line = f" at line {mark.line + 1}" if mark else ""
    return InputError(f"invalid YAML{line}: {getattr(error, 'problem', error)}")


def read_json(path: PathLike) -> Any:
    """Parses a whole JSON file. Any problem becomes an `InputError` that names the file."""
    with open_text(path) as file:
        text = file.read()
    with located(path):
        return parse_json(text)


def walk_files(folder: Path, visited: set[Path] | None = None) -> Iterator[Path]:
    """Yields all files that are not hidden, also behind links to folders, each folder once."""
    if folder.is_dir():
        yield from map(Path, walk_names(str(folder), set() if visited is None else visited))


def walk_names(folder: str, visited: set[Path]) -> Iterator[str]:
    """Does `walk_files` with paths as text, which is quicker, in a folder that must exist.

    It asks the file system about no file that is not a link.
    """
    if (real := Path(folder).resolve()) in visited:
        return
    visited.add(real)
    try:
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except PermissionError:
        logger.warning("%s: may not be read, and is passed over", folder)
        return
    for entry in sorted(entries, key=lambda entry: (entry.is_symlink(), entry.name)):
        is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
        yield from walk_names(entry.path, visited) if is_folder else [entry.path]


@contextmanager
def naming_on_failure(path: PathLike, stand_in: Path | None = None) -> Iterator[None]:
    """Adds `path` to an `OSError` that names no file, such as the one for a full disk.

    Args:
        path: the file that the block writes.
        stand_in: the path of a temporary file, or how that path starts. An error that names such
            a file names `path` instead.
    """
    try:
        yield
    except OSError as error:
        is_temporary = stand_in and str(error.filename).startswith(str(stand_in))
        if error.errno and (error.filename is None or is_temporary):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path to write to, which replaces `path` only if the block succeeds.

    The temporary path has the suffix of `path` and is in its folder, which is made if needed.
    Any number of threads and processes may write in one folder at once.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = path.parent.resolve()  # tempfile would take "link/.." for the link's own folder.
    with naming_on_failure(path, folder / PARTIAL_PREFIX):
        # Only the name is kept: tempfile's own file would be private, whatever the umask.
        with NamedTemporaryFile(prefix=PARTIAL_PREFIX, suffix=path.suffix, dir=folder) as file:
            partial = Path(file.name)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def atomic_text(path: PathLike) -> Iterator[IO[str]]:
    """Opens a UTF-8 file for writing, which replaces `path` only if the block succeeds.

    Line ends are written as they are. Lone surrogates, which a file name that is not Unicode has
    and UTF-8 cannot hold, are written as backslash escapes, which are also valid in JSON.
    """
    with (
        atomic_path(path) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file


def write_text(path: PathLike, text: str) -> None:
    """Writes a UTF-8 file, either whole or not at all."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any) -> None:
    """Writes strict JSON, in which an undefined figure (NaN) is null."""
    write_text(path, json.dumps(nan_to_none(value), indent=2, ensure_ascii=False) + "\n")


def nan_to_none(value: Any) -> Any:
    """Replaces NaN by None in a number, or in the values of nested dictionaries."""
    if isinstance(value, dict):
        return {key: nan_to_none(item) for key, item in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
