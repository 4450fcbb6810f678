"""Trained topic models on single images: `TopicPredictor` and `RelationsCaptioner`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from sgg_d2.api.given import GivenChecker, GivenObjects, LabelMap
from sgg_d2.api.predictor import ImageLike, Selection, as_rgb
from sgg_d2.batch.run import FolderRun
from sgg_d2.data.preprocessing import build_augmentations, given_objects, transform_image
from sgg_d2.errors import InputError
from sgg_d2.structures import GraphObject, SceneGraph, Task
from sgg_d2.topic.checkpoints import load_topic_model
from sgg_d2.topic.graphs import relations_in_words
from sgg_d2.topic.picture import draw_topic_graph
from sgg_d2.topic.structures import Description, pad_sentences
from sgg_d2.topic.text.words import PredicateFinder
from sgg_d2.utils.files import PathLike


class LoadedModel:
    head: str  # The TOPIC.HEAD that it takes.

    def __init__(
        self, path: PathLike, opts: Sequence[Any] = (), *, label_map: LabelMap | None = None
    ) -> None:
        """Needs no other file and, for a local one, no network.

        Args:
            path: a file, a URL, or hf://OWNER/REPOSITORY[/FILE].
            opts: KEY VALUE pairs that change the stored config.
            label_map: renames given labels. Those that it maps to None lose their boxes.
        """
        self.cfg, model, self.vocabulary = load_topic_model(path, opts, head=self.head)
        self.model: Any = model
        self.given = GivenChecker(Task.SGDET, self.vocabulary.classes, label_map)
        self._augmentations = build_augmentations(self.cfg, is_train=False)

    def check_given(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        """Refuses what this model cannot work from."""
        if boxes is None and not self.cfg.MODEL.DETECTOR_ON:
            raise InputError("the model has no detector, so it needs the objects' boxes")
        return self.given(boxes, labels)

    def output_for(
        self, rgb: np.ndarray, given: GivenObjects | None, **other_inputs: Any
    ) -> dict[str, Any]:
        """The model's output for an (H, W, 3) RGB image."""
        corners = np.array(given.boxes if given else [], dtype=np.float32).reshape(-1, 4)
        inputs, boxes, _ = transform_image(rgb, corners, self._augmentations, self.cfg.INPUT.FORMAT)
        if given is not None:
            inputs["given_objects"] = given_objects(inputs["image"], boxes, given.classes)
        return self.model([inputs | other_inputs])[0]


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
        selection, rgb = Selection(top_k), as_rgb(image, exif)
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
        ranker = replace(self.model.head.ranker, decoded_pairs=top_k)
        return self.output_for(rgb, given, ranker=ranker)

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


class RelationsCaptioner(LoadedModel):
    head = "TopRelationsCaptioner"

    def __call__(self, image: ImageLike, graph: SceneGraph) -> str:
        """Reads the graph's boxes, and as many of its first relations as in training."""
        given = self.check_given([item.box for item in graph.objects], None)
        sentences = relations_in_words(graph.shortened(self.cfg.TOPIC.TOP_K))
        words = list(map(self.model.head.words.encode, sentences))
        top_relations = pad_sentences(words, self.cfg.TOPIC.MAX_WORDS)
        output = self.output_for(as_rgb(image, graph.exif), given, top_relations=top_relations)
        return output["description"].caption


class TopicFolderRun(FolderRun):
    predictor: TopicPredictor

    def infer(self, rgb: np.ndarray, given: GivenObjects | None) -> Any:
        return self.predictor.run(rgb, given, num_candidates(self.settings.selection))

    def draw(self, rgb: np.ndarray, graph: SceneGraph, output: Any) -> Image.Image:
        return draw_topic_graph(rgb, graph, output["description"])
