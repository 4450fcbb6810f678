"""Chooses what a picture or a text shows of a graph, and under which names and colours."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization.canvas import display_name, with_score

# Up to this many objects are all shown, whether they are in a relation or not.
FEW_OBJECTS = 15
MAX_UNRELATED_OBJECTS = 30
_PICTURED_RELATIONS = 20
# Control characters, and those that UTF-8 or XML cannot hold.
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# All are dark enough for white text.
PALETTE = (
    *("#2563eb", "#dc2626", "#15933f", "#9333ea", "#dd6b0d", "#0891b2", "#db2777", "#7c8a0a"),
    *("#8b4a1c", "#1e3a8a", "#0f766e", "#a21caf", "#b8860b", "#881337", "#526178", "#6d6af0"),
    *("#3f6212", "#d9604c", "#581c87", "#3b86c4"),
)


@dataclass(frozen=True)
class Node:
    """An object as it is shown.

    Attributes:
        name: its label, with its id in a video, or else a number if another has that label.
        color: a color of PALETTE.
        box: x1, y1, x2, y2.
        score: the detector's confidence, if there is one.
    """

    name: str
    color: str
    box: tuple[float, float, float, float]
    score: float | None


@dataclass(frozen=True)
class Arrow:
    """The predicates from one node to another, drawn as one arrow.

    Attributes:
        tail, head: the positions in the graph of the subject and the object.
        lines: the arrow's label, with a line for each predicate.
        is_mutual: whether these predicates hold both ways, so that both ends get an arrowhead.
    """

    tail: int
    head: int
    lines: tuple[str, ...]
    is_mutual: bool = False


def select_nodes(graph: SceneGraph, relations: Sequence[GraphRelation]) -> dict[int, Node]:
    """Returns the objects to show with `relations`, by their position in the graph.

    Of more than FEW_OBJECTS objects, only those in the relations are shown. If there are no
    relations, the MAX_UNRELATED_OBJECTS with the best scores are.
    """
    return as_nodes(graph, _select_positions(graph.objects, relations))


def as_nodes(graph: SceneGraph, positions: Sequence[int]) -> dict[int, Node]:
    """Gives the objects at `positions` their names and colors, and returns them by position."""
    objects = [graph.objects[position] for position in positions]
    labels = [display_name(item.label or "") or "object" for item in objects]
    ids = _steady_ids(graph, positions)
    names = _with_ids(labels, ids) if ids else number_repeats(labels)
    numbers = map(_number_of_color, ids) if ids else range(len(objects))
    return {
        position: Node(name, PALETTE[number % len(PALETTE)], item.box, item.score)
        for position, item, name, number in zip(positions, objects, names, numbers, strict=True)
    }


def is_followed(graph: SceneGraph) -> bool:
    """Says whether a graph is a frame of a stream, whose objects keep their ids."""
    return graph.frame is not None and "events" in (graph.extras or ())


def _steady_ids(graph: SceneGraph, positions: Iterable[int]) -> list[Any]:
    """Returns these objects' ids if the graph is a frame of a stream, and otherwise none."""
    ids = [graph.objects[position].id for position in positions]
    return ids if is_followed(graph) and None not in ids else []


def _with_ids(labels: Sequence[str], ids: Sequence[Any]) -> list[str]:
    """Names each object by its label and its id, which is the same in every frame."""
    names = [f"{label} {display_name(str(x))}" for label, x in zip(labels, ids, strict=True)]
    return number_repeats(names)  # Long ids may differ only in what is cut off.


def _number_of_color(object_id: Any) -> int:
    return object_id - 1 if isinstance(object_id, int) else zlib.crc32(ascii(object_id).encode())


def bundle_arrows(relations: Sequence[GraphRelation]) -> list[Arrow]:
    """Returns as few arrows as show all `relations`.

    Relations of one pair share an arrow. So do opposite ones of equal predicate and score.
    """
    stated = {(x.subject, x.predicate, x.object, x.score) for x in relations}
    bundles: dict[tuple[int, int, bool], list[str]] = defaultdict(list)
    for relation in relations:
        tail, head = relation.subject, relation.object
        is_mutual = (head, relation.predicate, tail, relation.score) in stated
        if is_mutual and tail > head:
            tail, head = head, tail
        line = with_score(display_name(relation.predicate), relation.score)
        bundles[tail, head, is_mutual and tail != head].append(line)
    return [
        Arrow(tail, head, tuple(dict.fromkeys(lines)), is_mutual)
        for (tail, head, is_mutual), lines in bundles.items()
    ]


def _related_positions(relations: Sequence[GraphRelation]) -> list[int]:
    return sorted({end for relation in relations for end in (relation.subject, relation.object)})


def _select_positions(
    objects: Sequence[GraphObject], relations: Sequence[GraphRelation]
) -> list[int]:
    if relations and len(objects) > FEW_OBJECTS:
        return _related_positions(relations)
    best_first = sorted(range(len(objects)), key=lambda position: -(objects[position].score or 0))
    return sorted(best_first[:MAX_UNRELATED_OBJECTS])


def number_repeats(names: Sequence[str]) -> list[str]:
    """Appends a number, counted from 1, to each name that occurs more than once."""
    totals = Counter(names)
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} {seen[name]}" if totals[name] > 1 else name)
    return numbered


def one_line(text: str) -> str:
    """Collapses whitespace, and replaces the characters that a text or XML file cannot hold."""
    return _UNWRITABLE.sub("\ufffd", " ".join(text.split()))


def title_of(graph: SceneGraph) -> str:
    """Returns a graph's file name and frame number on one line, or "" if it has neither."""
    frame = None if graph.frame is None else f"frame {graph.frame}"
    return one_line(", ".join(filter(None, (graph.file_name, frame))))


def pictured_relations(graph: SceneGraph) -> list[GraphRelation]:
    """Returns the relations that a picture shows by default: the first 20 distinct ones."""
    distinct: dict[GraphRelation, None] = {}
    for relation in graph.relations:
        distinct[relation] = None
        if len(distinct) == _PICTURED_RELATIONS:
            break
    return list(distinct)


def name_objects(graph: SceneGraph) -> dict[int, str]:
    """Returns a name for each object that is pictured or in a relation, by its position.

    The objects of the default picture come first, so they are numbered as they are there.
    """
    pictured = select_nodes(graph, pictured_relations(graph))
    labels = {
        position: one_line(graph.objects[position].label or "") or "object"
        for position in (*pictured, *_related_positions(graph.relations))
    }
    ids, names = _steady_ids(graph, labels), list(labels.values())
    return dict(zip(labels, _with_ids(names, ids) if ids else number_repeats(names), strict=True))
