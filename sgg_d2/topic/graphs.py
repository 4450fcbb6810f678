"""Reads a file of graphs that were predicted earlier, to build on them or to score them."""

import os
from collections.abc import Iterable, Sequence

from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.errors import InputError, abridged
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.evaluation import CaptionEvaluator, RelationalCaptionEvaluator
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress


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


def score_graphs(
    dataset: Annotations, graphs: PredictedGraphs, cutoffs: Sequence[int], meteor: bool = True
) -> dict[str, dict[str, float]]:
    """Every image needs a graph. Captions are scored if any graph has one."""
    predicted = [graphs[record] for record in dataset.records]
    parts: list[DatasetEvaluator] = [
        RelationalCaptionEvaluator(dataset, cutoffs, meteor, triplets=True)
    ]
    if any(graph.captions for graph in predicted):
        parts.insert(0, CaptionEvaluator(dataset, meteor, spice=meteor))
    evaluator = DatasetEvaluators(parts)
    for record, graph in zip(progress(dataset.records, "Scoring"), predicted, strict=True):
        evaluator.process([record], [{"graph": graph}])
    return dict(evaluator.evaluate())
