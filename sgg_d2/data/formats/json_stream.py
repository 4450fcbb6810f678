"""JSON files piece by piece, since some take many gigabytes when they are parsed whole."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

import ijson

from sgg_d2.errors import InputError, located
from sgg_d2.utils.files import check_record_size, open_text, read_json

# Below this, parsing whole is many times faster, and an error gets its line and column.
STREAM_FROM_BYTES = 50_000_000
_CHUNK = 2**16
_EVENTS_TO_RECOGNIZE_BY = 20_000
_NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
_SYNTAX_ERRORS = (ijson.JSONError, ValueError, ArithmeticError)

Keys = tuple[str | int, ...]
_Events = Iterator[tuple[str, Any]]


def read_entries(path: Path) -> Iterator[tuple[str | int, Any]]:
    """The key or position, and the value, of each entry of the file's outermost container."""
    if _is_large(path):
        yield from ((key, value) for (key,), value in _stream(path, depth=1))
    else:
        yield from _entries(read_json(path))


def read_members(path: Path, sections: Collection[str]) -> Iterator[tuple[str, str | int, Any]]:
    """The section, key or position, and value of each entry of some top-level containers."""
    if _is_large(path):
        members = _stream(path, depth=2)
        yield from (
            (str(keys[0]), keys[1], value) for keys, value in members if keys[0] in sections
        )
        return
    for section, content in _entries(read_json(path)):
        if section in sections:
            yield from ((str(section), key, value) for key, value in _entries(content))


def read_lists(path: Path, *sections: str) -> dict[str, list[Any]]:
    """Some top-level lists, without holding the others. One that is absent is empty."""
    lists: dict[str, list[Any]] = defaultdict(list)
    for section, _, value in read_members(path, sections):
        lists[section].append(value)
    return lists


def first_keys(path: Path) -> set[tuple[int, str]]:
    """The keys near the start of a file, each with its depth from 1, up to any syntax error."""
    keys, depth = set(), 0
    with suppress(*_SYNTAX_ERRORS), open_text(path) as file:
        for event, value in islice(_Parser(file).events(), _EVENTS_TO_RECOGNIZE_BY):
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


class _Parser:
    """Feeds text of any encoding to ijson, and stops a record that does not end."""

    def __init__(self, file: IO[str]) -> None:
        self.file = file
        self.record_size = 0

    def events(self) -> _Events:
        parsed = ijson.sendable_list()
        parser = ijson.basic_parse_coro(parsed, use_float=True)
        try:
            # Growing chunks keep a long string from being copied over and over.
            while text := self.file.read(_CHUNK + self.record_size // 4):
                self.record_size += len(text)
                parser.send(text.encode())
                yield from parsed
                parsed.clear()
                check_record_size(self.record_size)
            parser.close()
        except _SYNTAX_ERRORS:
            yield from parsed  # What came before the error still holds.
            raise
        finally:
            with suppress(*_SYNTAX_ERRORS):  # A parser that is left halfway complains.
                parser.close()
        yield from parsed


def _stream(path: Path, depth: int) -> Iterator[tuple[Keys, Any]]:
    with open_text(path) as file, located(path):
        parser, place = _Parser(file), "the first record"
        events = parser.events()
        try:
            for first in events:
                for keys, value in _walk_events(first, events, depth, ()):
                    parser.record_size = 0
                    place = f"the record after {'/'.join(map(str, keys))}"
                    yield keys, value
        except UnicodeError:
            raise  # `open_text` explains it.
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        except _SYNTAX_ERRORS as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"invalid JSON in {place}: {reason}") from None


def _walk_events(
    first: tuple[str, Any], events: _Events, depth: int, keys: Keys
) -> Iterator[tuple[Keys, Any]]:
    """The keys and values at `depth`, within the value that begins with the event `first`."""
    if len(keys) == depth:
        yield keys, _build(first, events)
    elif first[0] in _NESTING:
        for position in count():
            event, value = start = next(events)
            if event.startswith("end_"):
                return
            key, start = (value, next(events)) if event == "map_key" else (position, start)
            yield from _walk_events(start, events, depth, (*keys, key))


def _build(first: tuple[str, Any], events: _Events) -> Any:
    builder, nesting = ijson.ObjectBuilder(), 0
    event, value = first
    while True:
        builder.event(event, value)
        if not (nesting := nesting + _NESTING.get(event, 0)):
            return builder.value
        event, value = next(events)
