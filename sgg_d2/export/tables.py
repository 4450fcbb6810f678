"""Writes graphs as three tables, of images, objects and relations, for pandas or DuckDB.

The column image_index joins all three. A relation's subject_index and object_index each join the
object_index of an object. The user's own keys are further columns.
"""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from sgg_d2.export.writers import escape_formula, open_export
from sgg_d2.structures import SceneGraph
from sgg_d2.utils import checks

Cell = bool | int | float | str | None

IMAGE_COLUMNS = ("image_index", "file_name", "frame")
CORNER_COLUMNS = ("x1", "y1", "x2", "y2")
_COLUMNS_OF_FILES = {
    "images.csv": (
        *("width", "height", "exif", "num_objects", "num_relations"),
        *("captions", "relation_nms"),
    ),
    "objects.csv": ("object_index", "label", "score", *CORNER_COLUMNS),
    "relations.csv": (
        *("rank", "subject", "predicate", "object", "score"),
        *("subject_index", "object_index", "sentence", "importance"),
    ),
}


class Table:
    """Gathers rows whose columns are not known in advance, since users bring keys of their own.

    A column has one type. One that mixes numbers and text is text, and so is a nested value.

    Args:
        spool: an empty file, in which the rows wait.
        columns: the names of the columns that every row has.
        reserved: further names, in lower case, that no user's key may have.
    """

    def __init__(
        self, spool: IO[str], columns: Sequence[str], reserved: Iterable[str] = ()
    ) -> None:
        self._spool, self._columns = spool, columns
        self._reserved = {"", *columns, *reserved}
        self._position_of_key: dict[tuple[str, str], int] = {}
        self._types: list[set[type]] = [set() for _ in columns]

    def add(self, *values: Any, **extras: Mapping[str, Any] | None) -> None:
        """Adds a row: a value for each column, and the user's keys under their owner's kind."""
        row = dict(enumerate(values))
        for owner, keys in extras.items():
            for key, value in (keys or {}).items():
                position = self._position_of_key.setdefault((owner, str(key)), len(self._types))
                if position == len(self._types):
                    self._types.append(set())
                row[position] = value
        cells = [(position, _as_cell(x)) for position, x in row.items() if x is not None]
        for position, cell in cells:
            self._types[position].add(type(cell))
        self._spool.write(json.dumps(cells) + "\n")

    def names(self) -> list[str]:
        """Names the columns. A user's key whose name is taken gets its owner's kind before it.

        Letter case does not tell names apart, since it does not in SQL.
        """
        names, taken = list(self._columns), set(self._reserved)
        keys = {key.casefold() for _, key in self._position_of_key}
        for owner, key in self._position_of_key:
            name = key
            while name.casefold() in taken or (name != key and name.casefold() in keys):
                name = f"{owner}_{name}"
            names.append(name)
            taken.add(name.casefold())
        return names

    def types(self) -> list[type]:
        """Returns bool, int, float or str for each column."""
        unmixed = [{float} if found == {int, float} else found for found in self._types]
        return [next(iter(found)) if len(found) == 1 else str for found in unmixed]

    def rows(self) -> Iterator[list[Cell]]:
        """Yields the rows once all have been added, with None where one has no value."""
        types = self.types()
        self._spool.seek(0)
        for line in self._spool:
            row: list[Cell] = [None] * len(types)
            for position, cell in json.loads(line):
                if not isinstance(cell, kind := types[position]):
                    cell = json.dumps(cell) if kind is str else float(cell)
                row[position] = cell
            yield row


def _as_cell(value: Any) -> Cell:
    value = checks.unwrapped(value)
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    fits = type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63)
    return value if fits else str(value)


def write_tables(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes images.csv, objects.csv and relations.csv."""
    with ExitStack() as stack:
        files, tables = [], []
        for name, columns in _COLUMNS_OF_FILES.items():
            files.append(stack.enter_context(open_export(folder, name)))
            spool = stack.enter_context(TemporaryFile("w+", dir=folder))
            tables.append(Table(spool, (*IMAGE_COLUMNS, *columns)))
        for number, graph in enumerate(graphs):
            _add_rows(number, graph, *tables)
        for file, table in zip(files, tables, strict=True):
            # Quoted, a name stays in its cell where semicolons or tabs separate cells too.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(map(escape_formula, table.names()))
            writer.writerows(map(escape_formula, row) for row in table.rows())


def _add_rows(
    number: int, graph: SceneGraph, images: Table, objects: Table, relations: Table
) -> None:
    image = number, graph.file_name, graph.frame
    images.add(
        *(*image, graph.width, graph.height, graph.exif, len(graph.objects), len(graph.relations)),
        *(graph.captions or None, graph.relation_nms),
        image=graph.extras,
    )
    for position, item in enumerate(graph.objects):
        objects.add(*image, position, item.label, item.score, *item.box, object=item.extras)
    for rank, (edge, names) in enumerate(zip(graph.relations, graph.triplets(), strict=True), 1):
        relations.add(
            *(*image, rank, *names, edge.score),
            *(edge.subject, edge.object, edge.sentence, edge.importance),
            relation=edge.extras,
        )
