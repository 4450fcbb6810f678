"""`TopicPredictor`: from an image, and optionally its boxes, to a topic scene graph."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sgg_d2.api.given import GivenObjects
from sgg_d2.api.labels import LabelMap
from sgg_d2.api.predictor import ImageLike, Selection, _as_rgb
from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject, SceneGraph
from sgg_d2.topic.api.loaded import LoadedModel
from sgg_d2.topic.api.predicates import PredicateFinder
from sgg_d2.topic.structures import Description
from sgg_d2.utils.files import PathLike


class TopicPredictor(LoadedModel):
    """
    Example:
        predictor = TopicPredictor.from_checkpoint("model_final.pth")
        [relation.sentence for relation in predictor("street.jpg", top_k=5).relations]
    """

    head = "TopicGraphHead"

    def __init__(
        self, path: PathLike, opts: Sequence[Any] = (), *, label_map: LabelMap | None = None
    ) -> None:
        # The limit on pairs is the benchmark's. Here it would lose relations at random.
        super().__init__(path, ["TOPIC.TEST.MAX_PAIRS", 0, *opts], label_map=label_map)
        self._find_predicate = PredicateFinder(self.vocabulary.predicates)

    @classmethod
    def from_checkpoint(
        cls, path: PathLike, opts: Sequence[Any] = (), *, ranking: str | None = None, **options: Any
    ) -> "TopicPredictor":
        """`ranking` is "importance", "likelihood", "product" or "random"; see `LoadedModel`."""
        overrides = ["TOPIC.RANKING", ranking] if ranking else []
        return cls(path, [*(opts or ()), *overrides], **options)

    @property
    def scoring(self) -> str:
        return self.model.head.ranker.ranking

    @property
    def needs_labels(self) -> bool:
        """Only class embeddings read them, and a detector can supply them."""
        importance = self.model.head.importance
        return bool(importance and importance.reads_classes and not self.cfg.MODEL.DETECTOR_ON)

    def __call__(
        self,
        image: ImageLike,
        boxes: Any = None,
        labels: Sequence[str] | None = None,
        top_k: int | None = 20,
        *,
        exif: bool = True,
    ) -> SceneGraph:
        """The caption, and the `top_k` best pairs with their sentences. None keeps all.

        The other arguments are those of `SceneGraphPredictor`.
        """
        return self.explain(image, boxes, labels, top_k, exif=exif)[0]

    def explain(
        self,
        image: ImageLike,
        boxes: Any = None,
        labels: Sequence[str] | None = None,
        top_k: int | None = 20,
        *,
        exif: bool = True,
    ) -> tuple[SceneGraph, Description]:
        """The graph, and the attention and importance behind it."""
        selection, rgb = Selection(top_k), _as_rgb(image, exif)
        given = self.check_given(boxes, labels)
        output = self.run(rgb, given, top_k)
        file_name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        graph = replace(self.to_graph(output, given, selection), file_name=file_name, exif=exif)
        return graph, output["description"]

    def check_given(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        given = super().check_given(boxes, labels)
        if given and given.boxes and given.classes is None and self.needs_labels:
            raise InputError("this model's importance head needs the label of every box")
        return given

    def run(
        self, rgb: np.ndarray, given: GivenObjects | None = None, top_k: int | None = None
    ) -> dict[str, Any]:
        """The model's whole output, in which the `top_k` best pairs have sentences."""
        head = self.model.head
        head.ranker = replace(head.ranker, decoded_pairs=top_k)
        return self.output_for(rgb, given)

    def to_graph(
        self, output: dict[str, Any], given: GivenObjects | None, selection: Selection
    ) -> SceneGraph:
        instances, graph = output["instances"], output["graph"]
        # Given boxes come back exactly, not scaled there and back.
        boxes = given.boxes if given else [item.box for item in graph.objects]
        objects = [GraphObject(box) for box in boxes]
        if instances.has("pred_classes"):
            names = (self.vocabulary.classes[label] for label in instances.pred_classes.tolist())
            objects = list(map(GraphObject, boxes, names, instances.scores.tolist()))
        relations = [
            replace(each, predicate=self._find_predicate(each.sentence or ""))
            for each in graph.relations[: num_candidates(selection)]
        ]
        height, width = instances.image_size
        graph = replace(graph, objects=objects, relations=relations, width=width, height=height)
        return graph.shortened(selection.top_k, selection.min_score, selection.merge_iou)


def num_candidates(selection: Selection) -> int | None:
    """How many pairs need a sentence. Merging may reach down to any of them."""
    return selection.top_k if selection.merge_iou is None else None
