"""Writes graphs as Graphviz's DOT, as sentences and as a table of triplets."""

import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import atomic_text
from sgg_d2.utils.ownership import announce
from sgg_d2.visualization.canvas import with_score
from sgg_d2.visualization.content import name_objects, one_line, title_of

# In a label Graphviz expands both backslash sequences and HTML entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
# It also refuses a string of 16 kB, but joins shorter ones.
_PIECE_LENGTH = 2000
_COLUMNS = (
    *("file_name", "frame", "rank", "subject", "predicate", "object", "score"),
    *(
        f"{end}_{field}"
        for end in ("subject", "object")
        for field in ("index", "x1", "y1", "x2", "y2")
    ),
)


def open_export(folder: Path, name: str) -> AbstractContextManager[IO[str]]:
    """Opens an export's text file for writing. It appears only if the `with` block succeeds.

    Within `sgg-d2 predict`, a file of that name which no run has written is set aside first.
    """
    announce(Path(folder, name))
    return atomic_text(Path(folder, name))


def to_dot(graph: SceneGraph) -> str:
    """Returns a Graphviz digraph whose edges are labelled with their predicates and scores."""
    statements = [
        f"graph [label={_quoted(title_of(graph))}, labelloc=t, rankdir=LR]",
        "node [shape=box, style=rounded]",
    ]
    for position, name in sorted(name_objects(graph).items()):
        statements.append(f"{position} [label={_quoted(name)}]")
    for edge in graph.relations:
        label = with_score(one_line(edge.sentence or edge.predicate), edge.score)
        statements.append(f"{edge.subject} -> {edge.object} [label={_quoted(label)}]")
    return "digraph {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"


def write_dot(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes graphs.dot, with one digraph after another."""
    with open_export(folder, "graphs.dot") as file:
        file.writelines(map(to_dot, graphs))


def _quoted(text: str) -> str:
    pieces = [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]
    return " + ".join(f'"{piece.translate(_ESCAPES)}"' for piece in pieces or [""])


def to_sentences(graph: SceneGraph) -> list[str]:
    """Returns each relation's `sentence`, or else a phrase such as "man 2 riding horse"."""
    names = name_objects(graph)
    return [
        one_line(edge.sentence)
        if edge.sentence
        else f"{names[edge.subject]} {one_line(edge.predicate)} {names[edge.object]}"
        for edge in graph.relations
    ]


def write_sentences(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes sentences.txt: each image's name, its sentences indented, and a blank line."""
    with open_export(folder, "sentences.txt") as file:
        for graph in graphs:
            file.write("\n  ".join([title_of(graph), *to_sentences(graph)]) + "\n\n")


def write_csv(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes triplets.csv, with a row for each triplet and none for an image without any.

    The columns are file_name, frame, rank (from 1), subject, predicate, object and score. Then come
    subject_index and subject_x1 to subject_y2, the same for the object, and "sentence" if any
    relation has one.
    """
    with open_export(folder, "triplets.csv") as file, TemporaryFile("w+", dir=folder) as rows:
        columns: tuple[str, ...] = _COLUMNS
        for graph in graphs:  # The rows wait on disk until the header is known.
            rows.writelines(json.dumps(row) + "\n" for row in _rows(graph))
            if any(relation.sentence for relation in graph.relations):
                columns = (*_COLUMNS, "sentence")
        rows.seek(0)
        csv.writer(file).writerow(columns)
        # Quoted, a name stays in its cell where semicolons or tabs separate cells too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(escape_formula, json.loads(row)[: len(columns)]) for row in rows)


def _rows(graph: SceneGraph) -> Iterator[tuple[object, ...]]:
    for rank, edge in enumerate(graph.relations, start=1):
        subject, object_ = graph.objects[edge.subject], graph.objects[edge.object]
        yield (
            *(graph.file_name, graph.frame, rank),
            *(subject.label, edge.predicate, object_.label, edge.score),
            *(edge.subject, *subject.box, edge.object, *object_.box),
            edge.sentence,
        )


def escape_formula(cell: object) -> object:
    """Puts an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\0", "\ufffd")  # Many CSV readers stop at a NUL.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
