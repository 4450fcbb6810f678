"""Runs a trained topic model on one image, or on many into a folder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from sgg_d2.api import SceneGraphPredictor
from sgg_d2.api.base import BasePredictor, ImageLike, with_source
from sgg_d2.api.detector_results import ClassNames
from sgg_d2.api.given import GivenChecker, GivenObjects, LabelMap
from sgg_d2.api.names import Names
from sgg_d2.api.selection import Selection
from sgg_d2.batch.run import FolderRun
from sgg_d2.errors import InputError
from sgg_d2.modeling.detector import Detector
from sgg_d2.structures import GraphObject, SceneGraph, Task
from sgg_d2.structures.instances import download
from sgg_d2.topic.api.pretrained import PretrainedTopicPredictor
from sgg_d2.topic.checkpoints import load_topic_model
from sgg_d2.topic.graphs import relations_in_words
from sgg_d2.topic.picture import draw_topic_graph
from sgg_d2.topic.structures import Description, pad_sentences
from sgg_d2.topic.text.words import PredicateFinder
from sgg_d2.utils.files import PathLike


class LoadedModel(BasePredictor):
    """The base of the topic predictors, which loads a model from its checkpoint alone.

    It needs no other file and, for a local checkpoint, no network.

    Args:
        path: a file, a URL, or hf://OWNER/REPOSITORY[/FILE].
        opts: KEY VALUE pairs that change the stored config. The precision is float32 unless they
            set TEST.PRECISION or TEST.FAST.
        label_map: renames given labels. One that it maps to None loses its boxes.

    Attributes:
        head: the TOPIC.HEAD that a checkpoint must have. Each subclass sets it.
    """

    head: str

    def __init__(
        self, path: PathLike, opts: Sequence[Any] = (), *, label_map: LabelMap | None = None
    ) -> None:
        cfg, model, vocabulary = load_topic_model(path, opts, head=self.head)
        checker = GivenChecker(Task.SGDET, vocabulary.classes, label_map)
        super().__init__(cfg, model, vocabulary, checker)

    def check_given(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        """Checks (N, 4) boxes and N labels. A model without a detector needs the boxes."""
        if boxes is None and not self.cfg.MODEL.DETECTOR_ON:
            raise InputError("the model has no detector, so it needs the objects' boxes")
        return super().check_given(boxes, labels)


class TopicPredictor(LoadedModel):
    """Gives an image's caption, and its relations as sentences with the most important first.

    Threads may share a predictor, also with different arguments in their calls. Without a trained
    model of your own, use `pretrained`.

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

    @staticmethod
    def pretrained(
        detector: Detector | PathLike | None = None,
        classes: Names | None = None,
        predicates: Names | None = None,
        *,
        ranking: str | None = None,
        image_text_model: PathLike | None = None,
        **options: Any,
    ) -> PretrainedTopicPredictor:
        """Makes a predictor for any photograph, of the built-in model. It needs no training.

        Args:
            detector, classes, predicates, options: see `SceneGraphPredictor.pretrained`.
            ranking, image_text_model: see `PretrainedTopicPredictor`.
        """
        triplets = SceneGraphPredictor.pretrained(detector, classes, predicates, **options)
        return PretrainedTopicPredictor(triplets, ranking, image_text_model)

    @classmethod
    def from_checkpoint(
        cls, path: PathLike, opts: Sequence[Any] = (), *, ranking: str | None = None, **options: Any
    ) -> "TopicPredictor":
        """Loads a model.

        Args:
            path, opts, options: see `LoadedModel`.
            ranking: "importance", "likelihood", "product" or "random". The default is the
                checkpoint's TOPIC.RANKING.
        """
        overrides = ["TOPIC.RANKING", ranking] if ranking else []
        return cls(path, [*(opts or ()), *overrides], **options)

    @property
    def scoring(self) -> str:
        """The name of the ranking, which a folder run records."""
        return self.model.head.ranker.ranking

    @property
    def needs_labels(self) -> bool:
        """Whether boxes need labels: the importance head reads classes, and no detector has any."""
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
        class_names: ClassNames | None = None,
    ) -> SceneGraph:
        """Finds the objects of an image, unless they are given, and describes them.

        Args:
            image: a path, a file's bytes, a PIL image or an (H, W, 3) 8-bit BGR array.
            boxes: (N, 4) x1, y1, x2, y2, or another detector's result, such as `Instances`.
            labels: the N class names or numbers.
            top_k: lists the best so many pairs, and None lists all.
            exif: turn the image upright first, as its EXIF data says.
            class_names: what class numbers stand for, if the result does not say.

        Returns:
            The graph, with the caption and with a sentence for each relation, best first.
        """
        # Only if it is set, since a subclass's `explain` may not take it.
        names = {} if class_names is None else {"class_names": class_names}
        return self.explain(image, boxes, labels, top_k, exif=exif, **names)[0]

    def explain(
        self,
        image: ImageLike,
        boxes: Any = None,
        labels: Sequence[str] | None = None,
        top_k: int | None = 20,
        *,
        exif: bool = True,
        class_names: ClassNames | None = None,
    ) -> tuple[SceneGraph, Description]:
        """Returns the graph of a call, together with the attention and importance behind it."""
        selection = Selection(top_k)
        rgb, given = self.read_call(image, boxes, labels, exif=exif, class_names=class_names)
        output = self.run(rgb, given, top_k)
        graph = self.to_graph(output, given, selection)
        return with_source(graph, image, exif), output["description"]

    def check_given(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        """Also refuses boxes without labels if the model `needs_labels`."""
        given = super().check_given(boxes, labels)
        if given and given.boxes and given.classes is None and self.needs_labels:
            raise InputError("this model's importance head needs the label of every box")
        return given

    def run(
        self, rgb: np.ndarray | None, given: GivenObjects | None = None, top_k: int | None = None
    ) -> dict[str, Any]:
        """Returns the model's whole output for an (H, W, 3) RGB image, on the CPU.

        All pairs are ranked, and the best `top_k` get sentences. None gives one to all. `TopicRCNN`
        describes the output.
        """
        ranker = replace(self.model.head.ranker, decoded_pairs=top_k)
        output = download(self.output_for(rgb, given, ranker=ranker))
        description = output["description"]
        return output | {"description": replace(description, **download(vars(description)))}

    def to_graph(
        self, output: dict[str, Any], given: GivenObjects | None, selection: Selection
    ) -> SceneGraph:
        """Makes the graph that `selection` picks from what `run` gave for these objects."""
        instances, graph = output["instances"], output["graph"]
        # Given boxes come back exactly, not scaled there and back.
        boxes = given.boxes if given else [item.box for item in graph.objects]
        objects = [GraphObject(box) for box in boxes]
        if instances.has("pred_classes"):
            names = (self.vocabulary.classes[label] for label in instances.pred_classes.tolist())
            objects = list(map(GraphObject, boxes, names, instances.scores.tolist()))
        if given and given.scores:
            scored = zip(objects, given.scores, strict=True)
            objects = [x if score is None else replace(x, score=score) for x, score in scored]
        relations = [
            replace(relation, predicate=self._find_predicate(relation.sentence or ""))
            for relation in graph.relations[: num_candidates(selection)]
        ]
        height, width = instances.image_size
        graph = replace(graph, objects=objects, relations=relations, width=width, height=height)
        return graph.shortened(selection.top_k, selection.min_score, selection.merge_iou)


def num_candidates(selection: Selection) -> int | None:
    """Returns how many pairs need a sentence, or None if merging may reach down to any."""
    return selection.top_k if selection.merge_iou is None else None


class RelationsCaptioner(LoadedModel):
    """Captions an image from the best relations of a graph that another model predicted."""

    head = "TopRelationsCaptioner"

    def __call__(self, image: ImageLike, graph: SceneGraph) -> str:
        """Returns a caption from the graph's boxes and its first TOPIC.TOP_K relations."""
        rgb, given = self.read_call(image, [item.box for item in graph.objects], exif=graph.exif)
        sentences = relations_in_words(graph.shortened(self.cfg.TOPIC.TOP_K))
        words = list(map(self.model.head.words.encode, sentences))
        top_relations = pad_sentences(words, self.cfg.TOPIC.MAX_WORDS)
        return self.output_for(rgb, given, top_relations=top_relations)["description"].caption


class TopicFolderRun(FolderRun):
    """A `FolderRun` that writes only the sentences it lists, and draws them with attention."""

    predictor: TopicPredictor

    def infer(self, rgb: np.ndarray, given: GivenObjects | None) -> Any:
        return self.predictor.run(rgb, given, num_candidates(self.settings.selection))

    def draw(self, rgb: np.ndarray, graph: SceneGraph, output: Any) -> Image.Image:
        return draw_topic_graph(rgb, graph, output["description"])
