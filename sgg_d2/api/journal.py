"""Result files that grow a whole line at a time, so that an interrupted run can go on."""

import json
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import atomic_path, naming_on_failure, parse_json

Position = tuple[int, int]  # Of a picture: its file's among the inputs, and its frame or 0.


class EarlierLines:
    """Which line of an earlier run belongs to which picture."""

    def __init__(self, base: Path) -> None:
        """`base` is the folder that relative file names start from."""
        self._base = base
        self._numbers: dict[tuple[str, int | None], deque[int]] = defaultdict(deque)

    def key(self, file_name: str | None, frame: int | None) -> tuple[str, int | None]:
        """The same however the path is spelt."""
        return os.path.realpath(self._base / str(file_name)), frame

    def add(self, graph: SceneGraph, number: int) -> None:
        self._numbers[self.key(graph.file_name, graph.frame)].append(number)

    def take(self, file_name: str, frame: int | None) -> int | None:
        """A picture that is listed twice gets its lines in turn."""
        numbers = self._numbers.get(self.key(file_name, frame)) if self._numbers else None
        return numbers.popleft() if numbers else None


class Journal:
    """Files with one line per picture each, of which the first holds the graphs.

    For each picture, in any order, `keep` its line among the `earlier` ones or `append` a new one.
    """

    def __init__(self, paths: Sequence[Path], resume: bool, base: Path) -> None:
        self._paths = paths
        counts = [sum(1 for _ in _whole_lines(path)) if resume else 0 for path in paths]
        self._num_lines = min(counts)
        if counts[0] > self._num_lines + 1:  # More than an interruption explains.
            raise InputError(f"{paths[-1]}: is missing or cut short; start anew without --resume")
        self._is_started = False
        self.earlier = EarlierLines(base)
        for number, line in zip(range(self._num_lines), _whole_lines(paths[0]), strict=False):
            with located(f"{paths[0]}, line {number + 1}"):
                graph = SceneGraph.from_dict(parse_json(line.decode(errors="replace")))
            self.earlier.add(graph, number)
        self._lines: dict[Position, int] = {}

    def __len__(self) -> int:
        return len(self._lines)

    def keep(self, position: Position, line_number: int) -> None:
        self._lines[position] = line_number

    def append(self, position: Position, records: Sequence[Any]) -> None:
        """Takes a record for each file. Nothing on disk changes before the first call."""
        self.start()
        for path, record in zip(self._paths, records, strict=True):
            # A file name that is not Unicode has lone surrogates; escaped, they are valid JSON.
            line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
            with naming_on_failure(path), open(path, "ab") as file:
                file.write(line + b"\n")
        self.keep(position, self._num_lines)
        self._num_lines += 1

    def finish(self) -> int:
        """Puts the lines into input order, with other images' last. Returns their number."""
        self.start()
        order = [number for _, number in sorted(self._lines.items())]
        order += sorted(set(range(self._num_lines)) - set(order))
        if order == sorted(order):
            return len(order)
        for path in self._paths:
            starts = _line_starts(path)
            with atomic_path(path) as partial, open(path, "rb") as old, open(partial, "wb") as new:
                for number in order:
                    old.seek(starts[number])
                    new.write(old.readline())
        return len(order)

    def start(self) -> None:
        """Cuts off all that is not to be kept, such as half a line."""
        if not self._is_started:
            self._is_started = True
            for path in self._paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                length = _line_starts(path)[self._num_lines] if self._num_lines else 0
                with open(path, "ab") as file:
                    file.truncate(length)


def _whole_lines(path: Path) -> Iterator[bytes]:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        yield from (line for line in file if line.endswith(b"\n"))


def _line_starts(path: Path) -> list[int]:
    """And the end of the last line."""
    return list(accumulate(map(len, _whole_lines(path)), initial=0))
