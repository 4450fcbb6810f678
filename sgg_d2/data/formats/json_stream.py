"""Reads JSON files entry by entry, since some take many gigabytes when they are parsed whole."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import ijson

from sgg_d2.errors import InputError, located
from sgg_d2.utils.files import check_record_size, open_text, read_json

# Below this, parsing whole is many times faster, and an error gets its line and column.
STREAM_FROM_BYTES = 50_000_000
_EVENTS_TO_RECOGNIZE_BY = 20_000
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_SYNTAX_ERRORS = (ijson.JSONError, ValueError, ArithmeticError)

Keys = tuple[str | int, ...]  # The keys and positions that lead to a value, outermost first.


def read_entries(path: Path) -> Iterator[tuple[str | int, Any]]:
    """Yields the key (or position) and the value of each entry of the outermost object or list."""
    if not _is_large(path):
        yield from _entries(read_json(path))
        return
    with _open_stream(path) as stream:
        _, event, _ = next(ijson.parse(stream))
    with _open_stream(path) as stream:
        if event == "start_map":
            yield from stream.counted(ijson.kvitems(stream, "", use_float=True))
        else:
            yield from stream.counted(enumerate(ijson.items(stream, "item", use_float=True)))


def read_members(
    path: Path, sections: Collection[str], seen: list[str] | None = None
) -> Iterator[tuple[str, str | int, Any]]:
    """Yields the entries of some of the objects and lists at the top level, in one pass.

    Args:
        path: a file that holds a JSON object.
        sections: the top-level keys to read, such as "images" and "annotations".
        seen: all top-level keys are appended to this list, as they are met.

    Yields:
        The section, the entry's key or position in it, and the entry's value.
    """
    seen = [] if seen is None else seen
    if not _is_large(path):
        for section, content in _entries(read_json(path)):
            seen += [section] if isinstance(section, str) else []
            if section in sections:
                yield from ((str(section), key, value) for key, value in _entries(content))
        return
    with _open_stream(path) as stream:
        events = ijson.parse(stream, use_float=True)
        for section, event, value in events:
            if not section and event == "map_key":
                seen.append(value)
            # Nothing is held of a section that is skipped, so it may be of any size.
            stream.record_size, stream.place = 0, section or "the top level"
            if section not in sections or not event.startswith("start_"):
                continue
            inside = iter(events.__next__, end := (section, event.replace("start", "end"), None))
            if event == "start_map":
                entries = ijson.kvitems(chain(inside, [end]), section)
            else:
                entries = enumerate(ijson.items(inside, f"{section}.item"))
            yield from ((section, *entry) for entry in stream.counted(entries, f"{section}/"))


def read_lists(path: Path, *sections: str) -> dict[str, list[Any]]:
    """Reads some top-level lists without holding the others. One that is absent is empty."""
    lists: dict[str, list[Any]] = defaultdict(list)
    for section, _, value in read_members(path, sections):
        lists[section].append(value)
    return lists


def first_keys(path: Path) -> set[tuple[int, str]]:
    """Returns the depth (from 1) and name of the keys near a file's start, up to a syntax error."""
    keys, depth = set(), 0
    with suppress(InputError), _open_stream(path) as stream:
        for event, value in islice(ijson.basic_parse(stream), _EVENTS_TO_RECOGNIZE_BY):
            depth += _NESTING.get(event, 0)
            if event == "map_key":
                keys.add((depth, value))
    return keys


def _is_large(path: Path) -> bool:
    return path.is_file() and path.stat().st_size >= STREAM_FROM_BYTES


def _entries(value: Any) -> Iterable[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


class _Stream:
    """Gives ijson text of any encoding as UTF-8, and refuses a record that does not end."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.record_size = 0  # The characters read since the last record ended.
        self.place = "the first record"

    def read(self, size: int) -> bytes:
        check_record_size(self.record_size)
        # Growing chunks keep a long string from being copied over and over.
        text = self.file.read(size and size + self.record_size // 4)
        self.record_size += len(text)
        return text.encode()

    def counted(self, entries: Iterable[tuple[Any, Any]], section: str = "") -> Iterator[Any]:
        """Passes keys and values on, and notes that a new record starts after every one."""
        for key, value in entries:
            self.record_size, self.place = 0, f"the record after {section}{key}"
            yield key, value


@contextmanager
def _open_stream(path: Path) -> Iterator[_Stream]:
    """Opens a file for ijson. An error in the block gets the file's name and the record's place."""
    with open_text(path) as file, located(path):
        stream = _Stream(file)
        try:
            yield stream
        except UnicodeError:
            raise  # `open_text` explains it.
        except InputError as error:
            raise InputError(f"{stream.place}: {error}") from None
        except _SYNTAX_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"invalid JSON in {stream.place}: {reason}") from None
