"""Graphs that were predicted earlier, which retrieval and downstream captioning read."""

import os
from collections.abc import Iterable

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.errors import InputError, abridged
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import PathLike


class PredictedGraphs:
    """The graphs of some graphs.jsonl files, by image, however its path is spelt."""

    def __init__(self, paths: Iterable[PathLike], top_k: int | None = None) -> None:
        self._paths = list(paths)
        self._graphs = {
            os.path.realpath(str(graph.file_name)): graph.shortened(top_k)
            for path in self._paths
            for _, graph in read_graphs(path)
        }

    def __getitem__(self, record: Record) -> SceneGraph:
        try:
            return self._graphs[os.path.realpath(record["file_name"])]
        except KeyError:
            files = abridged(self._paths) or "TOPIC.GRAPHS"
            raise InputError(f"{files}: has no graph for {record['file_name']}") from None

    def check_covers(self, dataset: Annotations) -> None:
        for record in dataset.records:
            self[record]


def relations_in_words(graph: SceneGraph) -> list[str]:
    """Each relation's sentence or, for a plain triplet, its three names."""
    return [
        relation.sentence or " ".join(filter(None, triplet)).replace("_", " ")
        for relation, triplet in zip(graph.relations, graph.triplets(), strict=True)
    ]
