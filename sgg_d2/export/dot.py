"""Graphviz's DOT language."""

from collections.abc import Iterable
from pathlib import Path

from sgg_d2.export.files import open_export
from sgg_d2.structures import SceneGraph
from sgg_d2.visualization.naming import name_objects, one_line, title_of
from sgg_d2.visualization.text import with_score

# In a label Graphviz expands both backslash sequences and HTML entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
# It also refuses a string of 16 kB, but joins shorter ones.
_PIECE_LENGTH = 2000


def to_dot(graph: SceneGraph) -> str:
    statements = [
        f"graph [label={_quoted(title_of(graph))}, labelloc=t, rankdir=LR]",
        "node [shape=box, style=rounded]",
    ]
    for position, name in sorted(name_objects(graph).items()):
        statements.append(f"{position} [label={_quoted(name)}]")
    for each in graph.relations:
        label = with_score(one_line(each.sentence or each.predicate), each.score)
        statements.append(f"{each.subject} -> {each.object} [label={_quoted(label)}]")
    return "digraph {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"


def write_dot(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes graphs.dot, with one digraph after another."""
    with open_export(folder, "graphs.dot") as file:
        file.writelines(map(to_dot, graphs))


def _quoted(text: str) -> str:
    pieces = [text[start : start + _PIECE_LENGTH] for start in range(0, len(text), _PIECE_LENGTH)]
    return " + ".join(f'"{piece.translate(_ESCAPES)}"' for piece in pieces or [""])
