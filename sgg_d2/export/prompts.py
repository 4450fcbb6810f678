"""Describes a graph in few words, for the prompt of a language model."""

import json
from collections import Counter
from collections.abc import Container, Iterable
from pathlib import Path

from sgg_d2.export.writers import open_export
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization.content import is_followed, name_objects, one_line, title_of

_PLACES = (
    ("top left", "top", "top right"),
    ("left", "centre", "right"),
    ("bottom left", "bottom", "bottom right"),
)
_SMALL, _LARGE = 0.02, 0.25  # Shares of the image's area.


def to_text(graph: SceneGraph, scores: bool = False, extras: bool = True) -> str:
    """Returns the text that `SceneGraph.to_text` explains.

    Objects are named as in the graph's picture, and those that it leaves out are only counted.
    Where the image's size is unknown, the boxes' extent stands for it.
    """

    # A stream's own keys would only repeat the names and the relations.
    hidden = ("id", "events") if is_followed(graph) else ()

    def described(text: str, item: GraphObject | GraphRelation, *notes: str) -> str:
        if scores and item.score is not None:
            notes += (f"score {item.score:.2f}",)
        notes += _users_keys(item, hidden) if extras else ()
        return f"{text} ({', '.join(notes)})" if notes else text

    names = name_objects(graph)
    width = graph.width or max([1, *(item.box[2] for item in graph.objects)])
    height = graph.height or max([1, *(item.box[3] for item in graph.objects)])
    objects = [
        described(names[position], item, *_place_and_size(item, width, height))
        for position, item in enumerate(graph.objects)
        if position in names
    ]
    others = Counter(
        one_line(item.label or "object")
        for position, item in enumerate(graph.objects)
        if position not in names
    )
    relations = []
    for edge in graph.relations:
        triplet = f"{names[edge.subject]} {one_line(edge.predicate)} {names[edge.object]}"
        sentence = [f'"{one_line(edge.sentence)}"'] if edge.sentence else []
        relations.append(described(triplet, edge, *sentence))
    sections = {
        "Image": _users_keys(graph, hidden) if extras else (),
        "Captions": list(filter(None, map(one_line, graph.captions))),
        "Objects": objects or ["none"],
        "Other objects": [name if n == 1 else f"{name} x{n}" for name, n in others.items()],
        "Relations": relations or ["none"],
    }
    return "\n".join(f"{title}: {'; '.join(items)}" for title, items in sections.items() if items)


def write_prompts(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes prompts.txt: a line that names each image, then its text, and a blank line."""
    with open_export(folder, "prompts.txt") as file:
        for number, graph in enumerate(graphs, start=1):
            file.write(f"# {title_of(graph) or f'Image {number}'}\n{to_text(graph)}\n\n")


def _place_and_size(item: GraphObject, width: float, height: float) -> list[str]:
    """Says in which ninth of the image a box has its centre, and whether it is small or large."""
    x1, y1, x2, y2 = item.box
    centre = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height
    column, row = (min(max(int(3 * share), 0), 2) for share in centre)
    area = (x2 - x1) * (y2 - y1) / (width * height)
    return [_PLACES[row][column], *["small"] * (area < _SMALL), *["large"] * (area > _LARGE)]


def _users_keys(
    item: SceneGraph | GraphObject | GraphRelation, hidden: Container[str]
) -> tuple[str, ...]:
    return tuple(
        one_line(f"{key}={json.dumps(value, ensure_ascii=False, default=str)}")
        for key, value in (item.extras or {}).items()
        if key not in hidden
    )
