"""Gives graphs flat attributes, as GraphML and GEXF need, for NetworkX, Gephi and the like."""

import re
from collections.abc import Iterable, Iterator
from io import StringIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any
from xml.sax.saxutils import escape, quoteattr

from sgg_d2.export.tables import CORNER_COLUMNS, IMAGE_COLUMNS, Cell, Table
from sgg_d2.export.writers import open_export
from sgg_d2.structures import GraphRelation, SceneGraph

if TYPE_CHECKING:
    import networkx

_NODE_COLUMNS = ("label", "score", *CORNER_COLUMNS)
# Viewers write an edge's label beside it.
_EDGE_COLUMNS = ("predicate", "label", "score", "sentence", "importance")
_GRAPH_COLUMNS = ("file_name", "frame", "width", "height", "exif", "captions", "relation_nms")
# NetworkX's readers and writers take attributes of these names for parts of the file's structure.
_NOT_FOR_NODES = ("id", "key", "pid", "parents", "start", "end", "slices", "spells", "viz")
_NOT_FOR_EDGES = (*_NOT_FOR_NODES, "type")
_NOT_FOR_GRAPHS = ("id", "name", "mode", "node_default", "edge_default")
_TYPE_NAMES = {bool: "boolean", int: "long", float: "double", str: "string"}
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def to_flat_networkx(graph: SceneGraph) -> "networkx.MultiDiGraph":
    """Returns the graph that `SceneGraph.to_networkx` explains under `flat`."""
    import networkx

    whole = Table(StringIO(), _GRAPH_COLUMNS, _NOT_FOR_GRAPHS)
    whole.add(
        *(graph.file_name, graph.frame, graph.width, graph.height, graph.exif),
        *(graph.captions or None, graph.relation_nms),
        image=graph.extras,
    )
    nodes = Table(StringIO(), _NODE_COLUMNS, _NOT_FOR_NODES)
    for item in graph.objects:
        nodes.add(item.label, item.score, *item.box, object=item.extras)
    edges = Table(StringIO(), _EDGE_COLUMNS, _NOT_FOR_EDGES)
    for edge in graph.relations:
        edges.add(*_edge_values(edge), relation=edge.extras)

    network = networkx.MultiDiGraph()
    network.graph.update(*_attributes(whole))
    network.add_nodes_from(enumerate(_attributes(nodes)))
    # An edge's key becomes its id in GraphML, where no two may be the same.
    for key, (edge, values) in enumerate(zip(graph.relations, _attributes(edges), strict=True)):
        network.add_edges_from([(edge.subject, edge.object, key, values)])
    return network


def write_graphml(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes graphs.graphml, with the objects of all images in one graph, as Gephi reads no more.

    A node has the keys of its image too. Its id is "3:0" for the first object of the fourth image.
    """
    with (
        open_export(folder, "graphs.graphml") as file,
        TemporaryFile("w+", dir=folder) as node_rows,
        TemporaryFile("w+", dir=folder) as edge_rows,
        TemporaryFile("w+", dir=folder) as node_tags,
        TemporaryFile("w+", dir=folder) as edge_tags,
    ):
        nodes = Table(node_rows, (*_NODE_COLUMNS, *IMAGE_COLUMNS), _NOT_FOR_NODES)
        edges = Table(edge_rows, _EDGE_COLUMNS, _NOT_FOR_EDGES)
        for number, graph in enumerate(graphs):
            for position, item in enumerate(graph.objects):
                node_tags.write(f'<node id="{number}:{position}">\n')
                values = item.label, item.score, *item.box, number, graph.file_name, graph.frame
                nodes.add(*values, object=item.extras, image=graph.extras)
            for position, edge in enumerate(graph.relations):
                ends = f'source="{number}:{edge.subject}" target="{number}:{edge.object}"'
                edge_tags.write(f'<edge id="{number}:r{position}" {ends}>\n')
                edges.add(*_edge_values(edge), relation=edge.extras)
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        file.writelines([*_declarations("node", nodes), *_declarations("edge", edges)])
        file.write('<graph edgedefault="directed">\n')
        file.writelines(_elements("node", node_tags, nodes))
        file.writelines(_elements("edge", edge_tags, edges))
        file.write("</graph>\n</graphml>\n")


def _edge_values(edge: GraphRelation) -> tuple[Cell, ...]:
    return edge.predicate, edge.predicate, edge.score, edge.sentence, edge.importance


def _attributes(table: Table) -> Iterator[dict[str, Cell]]:
    names = list(map(_as_xml_allows, table.names()))
    for row in table.rows():
        yield {name: _as_xml_allows(x) for name, x in zip(names, row, strict=True) if x is not None}


def _declarations(kind: str, table: Table) -> Iterator[str]:
    for position, (name, type_) in enumerate(zip(table.names(), table.types(), strict=True)):
        attribute = f'attr.name={quoteattr(_as_xml_allows(name))} attr.type="{_TYPE_NAMES[type_]}"'
        yield f'<key id="{kind}{position}" for="{kind}" {attribute}/>\n'


def _elements(kind: str, opening_tags: IO[str], table: Table) -> Iterator[str]:
    opening_tags.seek(0)
    for tag, row in zip(opening_tags, table.rows(), strict=True):
        cells = ((position, _xml_text(x)) for position, x in enumerate(row) if x is not None)
        data = "".join(f'<data key="{kind}{position}">{text}</data>' for position, text in cells)
        yield f"{tag.rstrip()}{data}</{kind}>\n"


def _xml_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return escape(_as_xml_allows(cell), {"\r": "&#13;"})  # A parser would make it a "\n".
    return str(cell).lower()


def _as_xml_allows(cell: Any) -> Any:
    return _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", cell) if isinstance(cell, str) else cell
