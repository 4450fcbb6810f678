"""A table with a row for each triplet."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile

from sgg_d2.export.files import open_export
from sgg_d2.structures import SceneGraph

_COLUMNS = (
    *("file_name", "frame", "rank", "subject", "predicate", "object", "score"),
    *(
        f"{end}_{field}"
        for end in ("subject", "object")
        for field in ("index", "x1", "y1", "x2", "y2")
    ),
)


def write_csv(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes triplets.csv, whose last column is "sentence" if any relation has one."""
    with open_export(folder, "triplets.csv") as file, TemporaryFile("w+", dir=folder) as rows:
        columns: tuple[str, ...] = _COLUMNS
        for graph in graphs:  # The rows wait on disk until the header is known.
            rows.writelines(json.dumps(row) + "\n" for row in _rows(graph))
            if any(each.sentence for each in graph.relations):
                columns = (*_COLUMNS, "sentence")
        rows.seek(0)
        csv.writer(file).writerow(columns)
        # Quoted, a name stays in its cell where semicolons or tabs separate cells too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(inert, json.loads(row)[: len(columns)]) for row in rows)


def _rows(graph: SceneGraph) -> Iterator[tuple[object, ...]]:
    for rank, each in enumerate(graph.relations, start=1):
        subject, object_ = graph.objects[each.subject], graph.objects[each.object]
        yield (
            *(graph.file_name, graph.frame, rank),
            *(subject.label, each.predicate, object_.label, each.score),
            *(each.subject, *subject.box, each.object, *object_.box),
            each.sentence,
        )


def inert(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\0", "\ufffd")  # Many CSV readers stop at a NUL.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
