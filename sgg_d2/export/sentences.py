"""Relations in plain words."""

from collections.abc import Iterable
from pathlib import Path

from sgg_d2.export.files import open_export
from sgg_d2.structures import SceneGraph
from sgg_d2.visualization.naming import name_objects, one_line, title_of


def to_sentences(graph: SceneGraph) -> list[str]:
    names = name_objects(graph)
    return [
        one_line(each.sentence)
        if each.sentence
        else f"{names[each.subject]} {one_line(each.predicate)} {names[each.object]}"
        for each in graph.relations
    ]


def write_sentences(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes sentences.txt: each image's name, its sentences indented, and a blank line."""
    with open_export(folder, "sentences.txt") as file:
        for graph in graphs:
            file.write("\n  ".join([title_of(graph), *to_sentences(graph)]) + "\n\n")
