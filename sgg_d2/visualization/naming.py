"""What text calls a graph and its objects: names in full, numbered as in the graph's picture."""

import re

from sgg_d2.structures import GraphRelation, SceneGraph
from sgg_d2.visualization.content import number_repeats, select_nodes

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
