"""`SceneGraphPredictor`: from an image, and optionally its boxes, to a `SceneGraph`."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances

from sgg_d2.api.base import BasePredictor, ImageLike, PreparedImage, as_rgb, with_source
from sgg_d2.api.detector_results import ClassNames
from sgg_d2.api.finding import ObjectFinder
from sgg_d2.api.given import GivenChecker, GivenObjects, LabelMap
from sgg_d2.api.many import picture_of_call, side_by_side
from sgg_d2.api.names import Names, PredicateChoice, read_names
from sgg_d2.api.pipeline import Pipeline, check_batch_size, keeps_methods
from sgg_d2.api.selection import Selection, to_scene_graph, with_predicates
from sgg_d2.api.stream import Frames, GraphStream
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS, Checkpoint
from sgg_d2.checkpoint.models import required_metadata, restore_model, stored_config
from sgg_d2.config.validation import check_strength
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.detector import Detector
from sgg_d2.structures import CallOptions, SceneGraph, Task, Vocabulary
from sgg_d2.structures.instances import download
from sgg_d2.structures.relation_nms import RelationNMS
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike

__all__ = ["ImageLike", "SceneGraphPredictor", "Selection"]

logger = logging.getLogger(__name__)

_LOADING = threading.Lock()  # Not an attribute, which would stop a predictor from being pickled.


class SceneGraphPredictor(BasePredictor):
    """Gives the scene graphs of images. `pretrained` and `from_checkpoint` make one.

    Threads may share a predictor, also with different arguments in their calls.

    Example:
        predictor = SceneGraphPredictor.pretrained()
        predictor("street.jpg").triplets()
        graphs = list(predictor.predict_many(["street.jpg", "yard.jpg"]))

    Attributes:
        vocabulary: the model's own classes, and the predicates that its graphs use.
        chosen_predicates: those that the caller asked for, if any.
        box_scores: what the caller said of boxes' scores, if anything. Otherwise a separate
            detector's scores rank, and the checkpoint decides for given ones.
    """

    model: SceneGraphRCNN

    def __init__(
        self,
        cfg: CfgNode,
        model: SceneGraphRCNN,
        vocabulary: Vocabulary,
        label_map: LabelMap | None = None,
        *,
        detector: Detector | PathLike | None = None,
        classes: Names | None = None,
        predicates: Names | None = None,
        predicate_map: Mapping[str, str | None] | None = None,
        box_scores: str | None = None,
        drop_unknown_labels: bool = False,
    ) -> None:
        """Wraps a model with its config and names. `from_checkpoint` explains the options."""
        self.task = model.roi_heads.task
        head = model.roi_heads.relation
        checker = GivenChecker(
            self.task,
            vocabulary.classes,
            label_map,
            box_scores=box_scores or cfg.PREDICT.BOX_SCORES,
            drop_unknown=drop_unknown_labels and self.task is not Task.SGCLS,
            understands=head.predictor.knows_label if head.predictor.takes_vocabulary else None,
        )
        super().__init__(cfg, model, vocabulary, checker)
        self.box_scores = box_scores
        self._model_names = vocabulary
        # A trainer's model computes all scorings for its evaluator, and a graph needs only one.
        self._other_scorings = () if head.other_scorings is None else None
        if not isinstance(predicate_map, Mapping | None):
            raise InputError(
                "predicate_map must be a mapping; read_label_map reads one from a file"
            )
        self._predicate_map = predicate_map or {}
        self._choices: dict[tuple[tuple[str, ...], bool], PredicateChoice] = {}
        self._predicates = None if predicates is None else read_names(predicates, "predicates")
        self.chosen_predicates = self._choose(None, self.scoring)
        if self.chosen_predicates:
            self.vocabulary = replace(vocabulary, predicates=self.chosen_predicates.names)

        self._class_names = None if classes is None else read_names(classes, "classes")
        self._detector = cfg.PREDICT.DETECTOR or None if detector is None else detector
        self._finder: ObjectFinder | None = None
        if detector is not None:
            self.load_detector()

    @classmethod
    def pretrained(
        cls,
        detector: Detector | PathLike | None = None,
        classes: Names | None = None,
        predicates: Names | None = None,
        **options: Any,
    ) -> "SceneGraphPredictor":
        """Loads the built-in model, which relates things under any English names.

        It judges by names and layout. Its default detector is downloaded when the first image
        comes without boxes. The arguments are those of `from_checkpoint`.
        """
        return cls.from_checkpoint(
            BUILT_IN_WEIGHTS, detector=detector, classes=classes, predicates=predicates, **options
        )

    @classmethod
    def from_checkpoint(
        cls,
        path: PathLike,
        opts: Sequence[Any] = (),
        *,
        scoring: str | None = None,
        strength: float | None = None,
        precision: str | None = None,
        fast: bool = False,
        relation_nms: bool | None = None,
        label_map: LabelMap | None = None,
        detector: Detector | PathLike | None = None,
        classes: Names | None = None,
        predicates: Names | None = None,
        predicate_map: Mapping[str, str | None] | None = None,
        box_scores: str | None = None,
        drop_unknown_labels: bool = False,
    ) -> "SceneGraphPredictor":
        """Loads a model. It needs no other file and, unless it uses another detector, no network.

        Args:
            path: a file, a URL, or hf://OWNER/REPOSITORY[/FILE].
            opts: KEY VALUE pairs that change the stored config.
            scoring: "biased", "dlfe", "auto" or another of docs/debiasing.md. The default is the
                checkpoint's own.
            strength: of that scoring's correction, from 0 for none to 1 for all of it.
            precision: "float32", "bfloat16", "float16" or, on a CPU, "int8". The default is float32
                or, with `fast`, the fastest that the hardware has.
            fast: score only the promising pairs of a crowded image, and list no others.
            relation_nms: give different predicates to pairs that show the same two objects; see
                docs/metrics.md. The default is the checkpoint's own.
            label_map: renames given or detected labels. One that it maps to None loses its boxes.
            detector: finds the objects where no boxes are given. It is the hub name or the folder
                of a transformers detector, a config of detectron2's zoo, or a `Detector`.
            classes: what the detector looks for, and what given class numbers stand for. They are
                a list, a text with commas, or a file.
            predicates: the ones to use, in the same forms. Unsupported ones get a warning.
            predicate_map: for any of those, a supported predicate that means the same.
            box_scores: "rank" to multiply triplet scores by those of given boxes, or "ignore". The
                default is the checkpoint's own.
            drop_unknown_labels: leave out the boxes whose labels the model does not know.
        """
        checkpoint = Checkpoint.read(path)
        choices = {
            "MODEL.RELATION_HEAD.SCORING": scoring,
            "MODEL.RELATION_HEAD.STRENGTH": strength,
            "TEST.PRECISION": precision,
            "TEST.FAST": fast or None,
            "TEST.RELATION_NMS": relation_nms,
        }
        overrides = [part for pair in choices.items() if pair[1] is not None for part in pair]
        if scoring:  # A stored strength belongs to the stored scoring.
            opts = ["MODEL.RELATION_HEAD.STRENGTH", None, *(opts or ())]
        cfg = stored_config(checkpoint, [*(opts or ()), *overrides])
        model = restore_model(cfg, checkpoint)
        with checkpoint.explaining_errors():
            model.roi_heads.relation.check_scoring()
        model.roi_heads.relation.other_scorings = ()
        options = _those_set(
            detector=detector,
            classes=classes,
            predicates=predicates,
            predicate_map=predicate_map,
            box_scores=box_scores,
            drop_unknown_labels=drop_unknown_labels or None,
        )
        return cls(cfg, model, required_metadata(checkpoint).vocabulary, label_map, **options)

    @property
    def scoring(self) -> str:
        """The name of the scoring that ranks, unless a call names another."""
        return self.model.roi_heads.relation.scoring

    @property
    def relation_nms(self) -> RelationNMS | None:
        """The settings of relation NMS, if it is on in a call that does not say otherwise."""
        head = self.model.roi_heads.relation
        return head.nms_settings if head.relation_nms else None

    def __call__(
        self,
        image: ImageLike | None,
        boxes: Any = None,
        labels: Sequence[str] | Sequence[int] | None = None,
        top_k: int | Literal["default"] | None = "default",
        *,
        graph_constraint: bool = True,
        min_score: float | None = None,
        merge_iou: float | None = None,
        class_names: ClassNames | None = None,
        exif: bool = True,
        scores: Any = None,
        box_scores: str | None = None,
        short: bool | None = None,
        predicates: Names | None = None,
        scoring: str | None = None,
        strength: float | None = None,
        relation_nms: bool | None = None,
        pairs: Any = None,
        predicates_per_pair: int | None = None,
    ) -> SceneGraph:
        """Finds the objects of an image, unless they are given, and relates them.

        Args:
            image: a path, a file's bytes, a binary file object, a PIL image, or an (H, W, 3) 8-bit
                BGR array as OpenCV gives. A model that reads no pixels takes None, with boxes and
                labels.
            boxes: (N, 4) x1, y1, x2, y2, or the result of a detector of detectron2, torchvision,
                transformers, ultralytics or supervision. They come back in their order.
            labels: the N class names or numbers. PredCls needs them, SGDet takes them, and SGCls
                finds its own.
            top_k: lists the best so many relations, and None lists all. The default is 20 or,
                for the built-in model, a short graph, unless relation NMS is on. With `pairs` it
                is all.
            graph_constraint: list each ordered pair with its best predicate only.
            min_score, merge_iou: see `SceneGraph.shortened`.
            class_names: what class numbers stand for, if the result does not say.
            exif: turn the image upright first, as its EXIF data says.
            scores: the N scores of the boxes, or a value for `box_scores`.
            box_scores: "rank" or "ignore", for this call. The scores come back either way.
            short: whether to list a short graph without repeats; see `SceneGraph.condensed`.
            predicates, scoring, strength, relation_nms: as in `from_checkpoint`, for this call.
            pairs: (P, 2) positions of subject and object among the boxes. Only these are scored,
                each once. They are taken to be related, so a pair's predicates sum to 1. The model
                still sees all boxes, and a pair's subject may be its object.
            predicates_per_pair: list each pair with its best so many. 1 is the graph constraint.

        Returns:
            The graph, with boxes in pixels of the image and relations best first.
        """
        if isinstance(scores, str):
            scores, box_scores = None, scores
        selection, extras = self._settle(
            pairs is not None,
            top_k=top_k,
            graph_constraint=graph_constraint,
            min_score=min_score,
            merge_iou=merge_iou,
            box_scores=box_scores,
            short=short,
            predicates=predicates,
            scoring=scoring,
            strength=strength,
            relation_nms=relation_nms,
            predicates_per_pair=predicates_per_pair,
        )
        rgb, given = self._read(image, boxes, labels, scores, pairs, exif, class_names, box_scores)
        output = self.run(rgb, given, **extras)
        return with_source(self._graph_of(output, rgb, given, selection), image, exif)

    def predict_many(
        self,
        images: Iterable[ImageLike | None],
        boxes: Iterable[Any] | None = None,
        labels: Iterable[Any] | None = None,
        *,
        scores: Iterable[Any] | str | None = None,
        pairs: Iterable[Any] | None = None,
        batch_size: int | None = None,
        exif: bool = True,
        class_names: ClassNames | None = None,
        **options: Any,
    ) -> Iterator[SceneGraph]:
        """Yields for each image the graph that a call gives, in order and faster than a loop.

        Other threads decode and resize the next few images while the model works, so `images` may
        be endless. An image's error is raised after the graphs of all earlier images. If memory
        runs out in a batch, its images are done singly, and later batches are half as large.

        An array of pixels or of boxes may be filled anew for each image. A file, or another
        library's result object, must stay as it is until its graph has come. For a live camera,
        `stream` has less delay.

        Args:
            images: each as in a call.
            boxes, labels, scores, pairs: for each image what a call takes, or None.
            batch_size: the most images that the model gets at once: by default 8 on a GPU and 1 on
                a CPU. Scores may differ from a call's in their last digits.
            exif, class_names, options: a call's other keywords, such as `top_k`, for all images.
        """
        if isinstance(scores, str):
            scores, options["box_scores"] = None, scores
        calls = side_by_side(images, boxes=boxes, labels=labels, scores=scores, pairs=pairs)
        if not keeps_methods(self, _CALL):  # A subclass's own call can only be made in a loop.
            check_batch_size(batch_size, takes_batches=False)
            options |= _those_set(exif=None if exif else False, class_names=class_names)
            return (self(image, **_those_set(**objects), **options) for image, objects in calls)
        selection, extras = self._settle(False, **options)
        batch_model = self if self.takes_batches else None
        pipeline = Pipeline(self.run, batch_model, self.cfg.MODEL.DEVICE, batch_size, **extras)
        shared: dict[str, Any] = {"exif": exif, "class_names": class_names}
        shared["box_scores"] = options.get("box_scores")

        def pictures() -> Iterator[Any]:
            for number, (image, objects) in enumerate(calls):
                if objects["boxes"] is None:
                    self.load_detector()  # On this thread, which knows the current GPU.
                chosen = selection if objects["pairs"] is None else self._settle(True, **options)[0]
                read = partial(self._read, image, **shared)
                yield picture_of_call(number, image, objects, read, (image, chosen))

        def graphs() -> Iterator[SceneGraph]:
            with closing(pipeline(pictures())) as done:
                for picture in done:
                    image, chosen = picture.about
                    with located(picture.place):
                        if picture.unreadable:
                            raise picture.unreadable
                        graph = self._graph_of(picture.output, picture.rgb, picture.given, chosen)
                    yield with_source(graph, image, exif)

        return graphs()

    def batch(
        self, images: Iterable[ImageLike | None], *objects: Any, **options: Any
    ) -> list[SceneGraph]:
        """Returns the graphs of several images as a list. It takes what `predict_many` does."""
        return list(self.predict_many(images, *objects, **options))

    def stream(self, frames: Frames, **options: Any) -> Iterator[SceneGraph]:
        """Yields a graph for each frame of one video, with steady object ids and smoothed scores.

        It reads no frame ahead. `GraphStream` explains the events that the graphs report.

        Args:
            frames: images, or dictionaries of `image`, `boxes`, `labels` and optionally `scores`
                and `ids`; see `GraphStream.update`. Or a video's path, or a camera's number.
            options: `smoothing`, and a call's keywords, such as `top_k`.
        """
        return self.open_stream(**options).graphs(frames)

    def open_stream(self, **options: Any) -> GraphStream:
        """Returns a stream whose `update` takes one frame at a time, as a callback needs it."""
        if not keeps_methods(self, _CALL):
            logger.warning("A stream uses `run` and `to_graph`, but no subclass's own `__call__`.")
        return GraphStream(self, **options)

    def selection(
        self,
        top_k: int | Literal["default"] | None = "default",
        graph_constraint: bool = True,
        min_score: float | None = None,
        merge_iou: float | None = None,
        short: bool | None = None,
        relation_nms: bool | None = None,
        predicates_per_pair: int | None = None,
    ) -> Selection:
        """Completes these arguments of a call with the model's defaults."""
        has_nms = self.relation_nms is not None
        if relation_nms is not None:
            has_nms = checks.as_flag(relation_nms, "relation_nms")
        if short is None:
            short = self.cfg.PREDICT.SHORT and top_k == "default" and graph_constraint
            short = short and not has_nms and predicates_per_pair in (None, 1)
        count = 20 if top_k == "default" else top_k
        selection = Selection(
            count, graph_constraint, min_score, merge_iou, short, None, predicates_per_pair
        )
        if relation_nms:
            selection.check_relation_nms()
        return selection

    def load_detector(self) -> ObjectFinder | None:
        """Loads the separate detector now, if there is one, and not at the first image."""
        with _LOADING:
            if self._finder is None and self._detector is not None:
                asked = self._class_names and list(self._class_names.values())
                self._finder = ObjectFinder(
                    self._detector, self.cfg, self.given, asked or None, self._model_names.classes
                )
        return self._finder

    def check_given(self, boxes: Any, labels: Sequence[Any] | None) -> GivenObjects | None:
        """Checks (N, 4) boxes and N labels. A separate detector makes up for their absence."""
        if boxes is None and labels is None and self.load_detector():
            return None
        if boxes is None and self._class_names:
            raise InputError("classes are for a separate detector or for given boxes; name either")
        has_nothing_to_check = boxes is None and labels is None and self.task is Task.SGDET
        return None if has_nothing_to_check else self.given(boxes, labels)

    def needs_image(self, given: GivenObjects | None) -> bool:
        """Says whether the graph of these objects depends on the image's pixels."""
        return given is None or given.classes is None or self.model.roi_heads.reads_pixels

    def run(
        self,
        rgb: np.ndarray | None,
        given: GivenObjects | None = None,
        *,
        predicates: Names | None = None,
        box_scores: str | None = None,
        options: CallOptions | None = None,
    ) -> Instances:
        """Gives the model's whole output, with all or the given pairs and any masks, on the CPU.

        Args:
            rgb: an (H, W, 3) image, or None if `needs_image` says that it is not needed.
            given: what `check_given` made of the caller's boxes, if there are any.
            predicates, box_scores: as in a call.
            options: replace the model's scoring, strength, precision, screen or relation NMS.

        Returns:
            `Instances` with `relations`, whose `vocabulary` has any names that came with the call.
            Where a separate detector found the objects, `box_scores` has its scores.
        """
        if rgb is not None and not isinstance(rgb, np.ndarray):
            rgb = as_rgb(rgb, exif=True)
        options = self._completed(options)
        choice, found = self._choose(predicates, options.scoring or self.scoring), None
        if given is None and rgb is not None and (finder := self.load_detector()):
            given = found = finder(rgb, box_scores or self.box_scores)
        output = self.output_for(rgb, given, **self._other_inputs(given, choice, options))
        return self._on_cpu(output, found, choice, options)

    @property
    def takes_batches(self) -> bool:
        """Whether `run_batch` gives what `run` does, which it cannot if a subclass changed that."""
        return keeps_methods(self, *_STEPS_OF_RUN)

    def prepare(self, rgb: np.ndarray | None, given: GivenObjects | None = None) -> PreparedImage:
        """Does the resizing of `run` ahead of `run_batch`. It uses no network and no GPU."""
        if rgb is None:
            return PreparedImage(None, given)
        if given is None and (finder := self.load_detector()):
            is_read = self.model.roi_heads.reads_pixels or self.task is Task.SGCLS
            for_detector = finder.detector.input_for(rgb)
        else:
            is_read, for_detector = given is None or self.needs_image(given), None
        return PreparedImage(rgb, given, self._resize(rgb) if is_read else None, for_detector)

    def run_batch(
        self,
        images: Sequence[PreparedImage],
        *,
        predicates: Names | None = None,
        box_scores: str | None = None,
        options: CallOptions | None = None,
    ) -> list[Instances]:
        """Gives what `run` does for each of some images that `prepare` has made.

        A separate detector gets them all at once. The model gets those at once that are alike in
        size and in what is given of them.
        """
        options = self._completed(options)
        choice = self._choose(predicates, options.scoring or self.scoring)
        found = self._find_in_batch(images, box_scores or self.box_scores)
        alike: dict[object, dict[int, dict[str, Any]]] = defaultdict(dict)
        for index, image in enumerate(images):
            given = found.get(index, image.given)
            inputs = self._inputs_for(image.rgb, given, image.resized)
            inputs |= self._other_inputs(given, choice, options)
            shape = inputs["image"].shape if "image" in inputs else None
            alike[shape, inputs["vocabulary"], given and given.classes is None][index] = inputs
        results = {}
        for batch in alike.values():
            with torch.no_grad():
                outputs = self.model(list(batch.values()))
            for index, output in zip(batch, outputs, strict=True):
                results[index] = self._on_cpu(output, found.get(index), choice, options)
        return [results[index] for index in range(len(images))]

    def to_graph(
        self, instances: Instances, given: GivenObjects | None, selection: Selection
    ) -> SceneGraph:
        """Makes the graph that `selection` picks from what `run` gave for these objects."""
        scoring = selection.scoring or self.scoring
        return to_scene_graph(instances, given, selection, self._model_names, scoring)

    def _settle(
        self,
        has_pairs: bool,
        *,
        top_k: int | Literal["default"] | None = "default",
        graph_constraint: bool = True,
        min_score: float | None = None,
        merge_iou: float | None = None,
        box_scores: str | None = None,
        short: bool | None = None,
        predicates: Names | None = None,
        scoring: str | None = None,
        strength: float | None = None,
        relation_nms: bool | None = None,
        predicates_per_pair: int | None = None,
    ) -> tuple[Selection, dict[str, Any]]:
        """Turns a call's options into its selection, and into the keywords of `run`."""
        if has_pairs and top_k == "default":
            top_k = None
        added = _those_set(relation_nms=relation_nms, predicates_per_pair=predicates_per_pair)
        selection = self.selection(top_k, graph_constraint, min_score, merge_iou, short, **added)
        extras = _those_set(predicates=predicates, box_scores=box_scores)
        if _those_set(scoring=scoring, strength=strength, relation_nms=relation_nms):
            check_strength(strength)
            extras["options"] = CallOptions(scoring, strength, relation_nms=relation_nms)
            selection = replace(selection, scoring=scoring)
        return selection, extras

    def _read(
        self,
        image: ImageLike | None,
        boxes: Any,
        labels: Any,
        scores: Any,
        pairs: Any,
        exif: bool,
        class_names: ClassNames | None,
        box_scores: str | None,
    ) -> tuple[np.ndarray | None, GivenObjects | None]:
        return self.read_call(
            image,
            boxes,
            labels,
            exif=exif,
            class_names=self._names_for_numbers(boxes) if class_names is None else class_names,
            scores=scores,
            box_scores=box_scores,
            **_those_set(pairs=pairs),
        )

    def _graph_of(
        self,
        output: Instances,
        rgb: np.ndarray | None,
        given: GivenObjects | None,
        selection: Selection,
    ) -> SceneGraph:
        graph = self.to_graph(output, given, selection)
        has_size = rgb is not None or (given and given.image_size)
        return graph if has_size else replace(graph, width=None, height=None)

    def _completed(self, options: CallOptions | None) -> CallOptions:
        options = options or CallOptions()
        if options.other_scorings is not None:
            return options
        others = self.model.roi_heads.relation.other_scorings or self._other_scorings
        return replace(options, other_scorings=others)

    def _find_in_batch(
        self, images: Sequence[PreparedImage], box_scores: str | None
    ) -> dict[int, GivenObjects]:
        """Gives the separate detector's objects, by the index of each image that is in need."""
        wanted: dict[int, Any] = {i: x for i, x in enumerate(images) if x.for_detector is not None}
        if not wanted or (finder := self.load_detector()) is None:
            return {}
        rgbs, prepared = zip(*((x.rgb, x.for_detector) for x in wanted.values()), strict=True)
        return dict(zip(wanted, finder.find_in_batch(rgbs, prepared, box_scores), strict=True))

    def _other_inputs(
        self, given: GivenObjects | None, choice: PredicateChoice | None, options: CallOptions
    ) -> dict[str, Any]:
        """Gives the names and options that go to the model with an image's objects."""
        names = None
        if given and given.names is not None:
            takes_any = self._takes_any_predicate(options.scoring or self.scoring)
            names = Vocabulary(given.names, choice.meanings if choice and takes_any else ())
        if given and given.pairs is not None:
            options = replace(options, pairs=given.pairs)
        return {"vocabulary": names, "options": options}

    def _on_cpu(
        self,
        output: dict[str, Any],
        found: GivenObjects | None,
        choice: PredicateChoice | None,
        options: CallOptions,
    ) -> Instances:
        """Fetches an output, with a separate detector's scores and only the chosen predicates."""
        instances = download(output["instances"])
        if found and found.classes is not None:
            instances.box_scores = torch.tensor(found.scores)
        if choice:
            scoring = options.scoring or self.scoring
            instances.relations = with_predicates(instances, choice, self._model_names, scoring)
        return instances

    def _names_for_numbers(self, boxes: Any) -> ClassNames | None:
        """Returns `classes`, unless the boxes are a result of ultralytics, which has names."""
        first = boxes[0] if isinstance(boxes, list | tuple) and boxes else boxes
        return None if hasattr(first, "orig_shape") else self._class_names

    def _takes_any_predicate(self, scoring: str) -> bool:
        # Debiasing rests on figures for each of the predicates that the model was built with.
        return self.model.roi_heads.relation.predictor.takes_vocabulary and scoring == "biased"

    def _choose(self, predicates: Names | None, scoring: str) -> PredicateChoice | None:
        """Resolves a call's predicates. It keeps each choice, so that it is reported only once."""
        names = self._predicates if predicates is None else read_names(predicates, "predicates")
        if names is None:
            return None
        asked = tuple(names.values())
        key = asked, self._takes_any_predicate(scoring)
        if key not in self._choices:
            if self._takes_any_predicate(scoring):
                supports = self.model.roi_heads.relation.predictor.knows_predicate
                advice = "`sgg-d2 names` lists those"
            else:
                known = self._model_names.predicates
                folded = set(map(fold, known))
                supports = lambda predicate: fold(predicate) in folded  # noqa: E731
                advice = f"those are {abridged(known, 100)}"
            self._choices[key] = PredicateChoice.read(asked, self._predicate_map, supports, advice)
        return self._choices[key]


_CALL = SceneGraphPredictor.__call__
_STEPS_OF_RUN = (
    SceneGraphPredictor.run,
    SceneGraphPredictor.load_detector,
    SceneGraphPredictor.output_for,
    SceneGraphPredictor.prepare,  # Which `run` never calls, so a subclass may mean anything by it.
)


def _those_set(**options: Any) -> dict[str, Any]:
    """Leaves out the options that are None, since a subclass's methods may take none of them."""
    return {name: value for name, value in options.items() if value is not None}
