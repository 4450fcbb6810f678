"""Chooses what a picture or a text shows of a graph, and under which names and colours."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.visualization.canvas import display_name, with_score

# Up to this many objects are all shown, whether they are in a relation or not.
FEW_OBJECTS = 15
MAX_UNRELATED_OBJECTS = 30
# All are dark enough for white text.
PALETTE = (
    *("#2563eb", "#dc2626", "#15933f", "#9333ea", "#dd6b0d", "#0891b2", "#db2777", "#7c8a0a"),
    *("#8b4a1c", "#1e3a8a", "#0f766e", "#a21caf", "#b8860b", "#881337", "#526178", "#6d6af0"),
    *("#3f6212", "#d9604c", "#581c87", "#3b86c4"),
)


@dataclass(frozen=True)
class Node:
    """An object as it is shown. Its name is numbered if another object has the same label."""

    name: str
    color: str
    box: tuple[float, float, float, float]
    score: float | None


@dataclass(frozen=True)
class Arrow:
    """The predicates from one node to another, or those that hold both ways if it is mutual."""

    tail: int
    head: int
    lines: tuple[str, ...]
    is_mutual: bool = False


def select_nodes(graph: SceneGraph, relations: Sequence[GraphRelation]) -> dict[int, Node]:
    """The objects to show with `relations`, by their position in the graph."""
    return as_nodes(graph, _select_positions(graph.objects, relations))


def as_nodes(graph: SceneGraph, positions: Sequence[int]) -> dict[int, Node]:
    objects = [graph.objects[position] for position in positions]
    names = number_repeats([display_name(item.label or "") or "object" for item in objects])
    return {
        position: Node(name, PALETTE[number % len(PALETTE)], item.box, item.score)
        for number, (position, item, name) in enumerate(zip(positions, objects, names, strict=True))
    }


def bundle_arrows(relations: Sequence[GraphRelation]) -> list[Arrow]:
    """As few arrows as say everything that `relations` say."""
    stated = {(each.subject, each.predicate, each.object, each.score) for each in relations}
    bundles: dict[tuple[int, int, bool], list[str]] = defaultdict(list)
    for each in relations:
        is_mutual = (each.object, each.predicate, each.subject, each.score) in stated
        tail, head = each.subject, each.object
        if is_mutual and tail > head:
            tail, head = head, tail
        line = with_score(display_name(each.predicate), each.score)
        bundles[tail, head, is_mutual and tail != head].append(line)
    return [
        Arrow(tail, head, tuple(dict.fromkeys(lines)), is_mutual)
        for (tail, head, is_mutual), lines in bundles.items()
    ]


def _select_positions(
    objects: Sequence[GraphObject], relations: Sequence[GraphRelation]
) -> list[int]:
    if relations and len(objects) > FEW_OBJECTS:
        return sorted({end for each in relations for end in (each.subject, each.object)})
    best_first = sorted(range(len(objects)), key=lambda position: -(objects[position].score or 0))
    return sorted(best_first[:MAX_UNRELATED_OBJECTS])


def number_repeats(names: Sequence[str]) -> list[str]:
    """Each name that occurs more than once gets a number, counted from 1."""
    totals = Counter(names)
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} {seen[name]}" if totals[name] > 1 else name)
    return numbered


_PICTURED_RELATIONS = 20
# Control characters, and those that UTF-8 or XML cannot hold.
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def one_line(text: str) -> str:
    return _UNWRITABLE.sub("\ufffd", " ".join(text.split()))


def title_of(graph: SceneGraph) -> str:
    frame = None if graph.frame is None else f"frame {graph.frame}"
    return one_line(", ".join(filter(None, (graph.file_name, frame))))


def pictured_relations(graph: SceneGraph) -> list[GraphRelation]:
    """Those that a picture shows by default."""
    distinct: dict[GraphRelation, None] = {}
    for relation in graph.relations:
        distinct[relation] = None
        if len(distinct) == _PICTURED_RELATIONS:
            break
    return list(distinct)


def name_objects(graph: SceneGraph) -> dict[int, str]:
    """Names by position, for the objects of the picture and then for all others in a relation."""
    pictured = select_nodes(graph, pictured_relations(graph))
    related = {end for each in graph.relations for end in (each.subject, each.object)}
    labels = {
        position: one_line(graph.objects[position].label or "") or "object"
        for position in (*pictured, *sorted(related))
    }
    return dict(zip(labels, number_repeats(list(labels.values())), strict=True))
