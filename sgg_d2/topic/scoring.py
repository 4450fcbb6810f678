"""Scores a file of predictions."""

from collections.abc import Sequence

from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators

from sgg_d2.data.annotations import Annotations
from sgg_d2.topic.evaluation import CaptionEvaluator, RelationalCaptionEvaluator
from sgg_d2.topic.graphs import PredictedGraphs
from sgg_d2.utils.progress import progress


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
