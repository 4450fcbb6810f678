"""Result files that grow a whole line at a time, so that an interrupted run can go on."""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from sgg_d2.errors import located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import atomic_path, parse_json


class Journal:
    """Files with one line per picture each, of which the first holds the graphs.

    For each picture in input order, call `has`, and if it says no, `append`.
    """

    def __init__(self, paths: Sequence[Path], resume: bool) -> None:
        self._paths = paths
        self._num_lines = min(sum(1 for _ in _whole_lines(path)) for path in paths) if resume else 0
        self._is_started = False
        self._earlier: dict[tuple[str | None, int | None], deque[int]] = defaultdict(deque)
        for number, line in zip(range(self._num_lines), _whole_lines(paths[0]), strict=False):
            with located(f"{paths[0]}, line {number + 1}"):
                graph = SceneGraph.from_dict(parse_json(line.decode(errors="replace")))
            self._earlier[graph.file_name, graph.frame].append(number)
        self._order: list[int] = []

    def __len__(self) -> int:
        return len(self._order)

    def has(self, file_name: str, frame: int | None) -> bool:
        """Whether an earlier run did this picture."""
        numbers = self._earlier.get((file_name, frame))
        if numbers:
            self._order.append(numbers.popleft())
            return True
        return False

    def append(self, *records: Any) -> None:
        """Takes a record for each file. Nothing on disk changes before the first call."""
        self._start()
        for path, record in zip(self._paths, records, strict=True):
            # A file name that is not Unicode has lone surrogates; escaped, they are valid JSON.
            line = json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace")
            with open(path, "ab") as file:
                file.write(line + b"\n")
        self._order.append(self._num_lines)
        self._num_lines += 1

    def finish(self) -> None:
        """Puts the lines into input order, with those of images that are no longer inputs last."""
        self._start()
        order = self._order + sorted(set(range(self._num_lines)) - set(self._order))
        if order == sorted(order):
            return
        for path in self._paths:
            starts = _line_starts(path)
            with atomic_path(path) as partial, open(path, "rb") as old, open(partial, "wb") as new:
                for number in order:
                    old.seek(starts[number])
                    new.write(old.readline())

    def _start(self) -> None:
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
