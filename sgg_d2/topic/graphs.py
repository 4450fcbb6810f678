"""Reads files of graphs that were predicted earlier, to build on them or to score them."""

import os
from collections.abc import Iterable, Sequence

from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.path_endings import PathEndings
from sgg_d2.errors import InputError, abridged
from sgg_d2.evaluation.prediction_files import PredictionFile, is_other_image, picture_path
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.evaluation import CaptionEvaluator, RelationalCaptionEvaluator
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress


class PredictedGraphs:
    """Looks up a record's graph in graphs.jsonl files, however the image's path is spelt.

    Args:
        paths: the files to read.
        top_k: keep only so many relations of each graph. None keeps all.
    """

    def __init__(self, paths: Iterable[PathLike], top_k: int | None = None) -> None:
        self._paths = list(paths)
        self._scenes: dict[str, Scene] = {}
        for path in self._paths:
            scenes: dict[str, Scene] = {}
            for scene in PredictionFile(path):
                scene.graph = scene.graph.shortened(top_k)
                key = picture_path(os.path.realpath(scene.file_name), scene.graph.frame)
                if (first := scenes.setdefault(key, scene)) is not scene:
                    raise InputError(
                        f"{scene.place}: is a second record for {key}, after {first.place}"
                    )
            self._scenes |= scenes
        self._by_ending = PathEndings(self._scenes)
        self._claims: dict[str, str] = {}

    def __getitem__(self, record: Record) -> SceneGraph:
        image = os.path.realpath(record["file_name"])
        if scene := self._scenes.get(image):
            return scene.graph
        if (position := self._by_ending.find(image).position) is not None:
            key = self._by_ending.paths[position]
            is_other = is_other_image(self._scenes[key], image)
            if not is_other and self._claims.setdefault(key, image) == image:
                return self._scenes[key].graph
        files = abridged(self._paths) or "TOPIC.GRAPHS"
        raise InputError(f"{files}: has no graph for {record['file_name']}")

    def check_covers(self, dataset: Annotations) -> None:
        """Raises an `InputError` if any image of the data set has no graph."""
        for record in dataset.records:
            self[record]


def relations_in_words(graph: SceneGraph) -> list[str]:
    """Returns each relation's sentence or, if it has none, the three names of its triplet."""
    return [
        relation.sentence or " ".join(filter(None, triplet)).replace("_", " ")
        for relation, triplet in zip(graph.relations, graph.triplets(), strict=True)
    ]


def score_graphs(
    dataset: Annotations, graphs: PredictedGraphs, cutoffs: Sequence[int], meteor: bool = True
) -> dict[str, dict[str, float]]:
    """Scores the graphs' relations and, if any graph has one, their captions.

    Args:
        dataset: the ground truth. Each of its images needs a graph.
        graphs: the predictions.
        cutoffs: the K of the recalls.
        meteor: whether to compute METEOR and SPICE, which need Java.

    Returns:
        The groups of figures of `CaptionEvaluator` and `RelationalCaptionEvaluator`.
    """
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
