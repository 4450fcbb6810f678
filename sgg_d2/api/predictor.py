"""`SceneGraphPredictor`: from an image, and optionally its boxes, to a `SceneGraph`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils.logger import log_first_n
from PIL import Image

from sgg_d2.api.given import GivenChecker, GivenObjects
from sgg_d2.api.labels import LabelMap
from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import required_metadata, restore_model, stored_config
from sgg_d2.data.images import read_image, to_rgb
from sgg_d2.data.preprocessing import build_augmentations, given_objects, transform_image
from sgg_d2.errors import InputError, located
from sgg_d2.limits import MAX_PIXELS, check_limit
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.ranking import rank_with_graph_constraint, rank_without_graph_constraint
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike

ImageLike = PathLike | Image.Image | np.ndarray


@dataclass(frozen=True)
class Selection:
    """Which relations a graph lists: see `SceneGraphPredictor.__call__`."""

    top_k: int | None = 20
    graph_constraint: bool = True
    min_score: float | None = None
    merge_iou: float | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None:
            checks.as_integer(self.top_k, "top_k", minimum=0)
        SceneGraph().shortened(min_score=self.min_score, merge_iou=self.merge_iou)  # Checks both.


class SceneGraphPredictor:
    """
    Example:
        predictor = SceneGraphPredictor.from_checkpoint("model_final.pth")
        predictor("street.jpg", top_k=5).triplets()
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: SceneGraphRCNN,
        vocabulary: Vocabulary,
        label_map: LabelMap | None = None,
    ) -> None:
        self.cfg = cfg
        self.model = model.eval()
        self.model.roi_heads.relation.other_scorings = ()
        self.vocabulary = vocabulary
        self.task = model.roi_heads.task
        self._augmentations = build_augmentations(cfg, is_train=False)
        self.given = GivenChecker(self.task, vocabulary.classes, label_map)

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
        label_map: LabelMap | None = None,
    ) -> "SceneGraphPredictor":
        """Needs no other file and, for a local one, no network.

        Args:
            path: a file, a URL, or hf://OWNER/REPOSITORY[/FILE].
            opts: KEY VALUE pairs that change the stored config.
            scoring: "biased", "dlfe", "auto" or another of docs/debiasing.md. The default is the
                checkpoint's own.
            strength: of that scoring's correction, from 0 for none to 1 for all of it.
            precision: "float32", "bfloat16" or "float16". The default is float32 or, with `fast`,
                the fastest that the hardware has.
            fast: score only the promising pairs of a crowded image, and list no others.
            label_map: renames given labels. Those that it maps to None lose their boxes.
        """
        checkpoint = Checkpoint.read(path)
        choices = {
            "MODEL.RELATION_HEAD.SCORING": scoring,
            "MODEL.RELATION_HEAD.STRENGTH": strength,
            "TEST.PRECISION": precision,
            "TEST.FAST": fast or None,
        }
        overrides = [part for pair in choices.items() if pair[1] is not None for part in pair]
        if scoring:  # A stored strength belongs to the stored scoring.
            opts = ["MODEL.RELATION_HEAD.STRENGTH", None, *(opts or ())]
        cfg = stored_config(checkpoint, [*(opts or ()), *overrides])
        model = restore_model(cfg, checkpoint)
        with located(path):
            model.roi_heads.relation.check_scoring()
        return cls(cfg, model, required_metadata(checkpoint).vocabulary, label_map)

    @property
    def scoring(self) -> str:
        return self.model.roi_heads.relation.scoring

    def __call__(
        self,
        image: ImageLike,
        boxes: Any = None,
        labels: Sequence[str] | None = None,
        top_k: int | None = 20,
        *,
        graph_constraint: bool = True,
        min_score: float | None = None,
        merge_iou: float | None = None,
        class_names: Sequence[str] | None = None,
        exif: bool = True,
    ) -> SceneGraph:
        """
        Args:
            image: a path, a PIL image, or an (H, W, 3) 8-bit BGR array as OpenCV gives.
            boxes: (N, 4) x1, y1, x2, y2, or another detector's `Instances`. They come back in
                their order. Only SGDet does without.
            labels: the N class names. PredCls needs them, SGDet takes them, SGCls finds its own.
            top_k: how many relations to keep; None keeps all.
            graph_constraint: list each ordered pair with its best predicate only.
            min_score, merge_iou: see `SceneGraph.shortened`.
            class_names: what the `pred_classes` of `Instances` index, if not this model's classes.
            exif: turn the image upright first, as its EXIF data says.
        """
        selection = Selection(top_k, graph_constraint, min_score, merge_iou)
        rgb = _as_rgb(image, exif)
        if isinstance(boxes, Mapping):  # As DefaultPredictor returns them.
            boxes = boxes.get("instances", boxes)
        if isinstance(boxes, Instances):
            given = self.given.from_instances(boxes, rgb, labels, class_names)
        else:
            given = self.given(boxes, labels)
        if given and (doubt := given.doubt(rgb)):
            log_first_n(logging.WARNING, doubt, name=__name__, key="message")
        graph = self.to_graph(self.run(rgb, given), given, selection)
        file_name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
        return replace(graph, file_name=file_name, exif=exif)

    def check_given(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        """Refuses what this model cannot work from."""
        return self.given(boxes, labels)

    def run(self, rgb: np.ndarray, given: GivenObjects | None = None) -> Instances:
        """The model's whole output for an (H, W, 3) RGB image, with any masks and all pairs."""
        if not isinstance(rgb, np.ndarray):
            rgb = _as_rgb(rgb, exif=True)
        source_boxes = np.array(given.boxes if given else [], dtype=np.float32).reshape(-1, 4)
        inputs, boxes, _ = transform_image(
            rgb, source_boxes, self._augmentations, self.cfg.INPUT.FORMAT
        )
        if given is not None:
            inputs["given_objects"] = given_objects(inputs["image"], boxes, given.classes)
        with torch.no_grad():
            return self.model([inputs])[0]["instances"].to("cpu")

    def to_graph(
        self, instances: Instances, given: GivenObjects | None, selection: Selection
    ) -> SceneGraph:
        # Given boxes come back exactly, not scaled there and back.
        boxes = given.boxes if given else map(tuple, instances.pred_boxes.tensor.tolist())
        columns = boxes, instances.pred_classes.tolist(), instances.scores.tolist()
        objects = [
            GraphObject(box, self.vocabulary.classes[label], score)
            for box, label, score in zip(*columns, strict=True)
        ]
        height, width = instances.image_size
        graph = SceneGraph(objects, self._relations(instances, selection), None, width, height)
        return graph.shortened(selection.top_k, selection.min_score, selection.merge_iou)

    def _relations(self, instances: Instances, selection: Selection) -> list[GraphRelation]:
        pairs, scores = (
            instances.relations.pairs,
            instances.relations.predicate_scores[self.scoring],
        )
        rank = (
            rank_with_graph_constraint
            if selection.graph_constraint
            else rank_without_graph_constraint
        )
        needed = selection.top_k if selection.merge_iou is None else None
        rows, predicates, scores = (x[:needed] for x in rank(pairs, scores, instances.scores))
        columns = pairs[rows].tolist(), predicates.tolist(), scores.tolist()
        return [
            GraphRelation(subject, self.vocabulary.predicates[predicate], object_, score)
            for (subject, object_), predicate, score in zip(*columns, strict=True)
        ]


def _as_rgb(image: ImageLike, exif: bool) -> np.ndarray:
    if isinstance(image, str | os.PathLike):
        return read_image(image, exif)
    if not isinstance(image, Image.Image | np.ndarray):
        raise InputError(f"an image is a path, a PIL image or an array, not {type(image).__name__}")
    with located("the image"):
        if isinstance(image, Image.Image):
            check_limit(image.width * image.height, MAX_PIXELS, "pixels")
            try:
                return to_rgb(image, exif)
            except OSError as error:
                raise InputError(f"cannot be read: {error}") from None
        if image.ndim == 2:  # Grey, as OpenCV gives it.
            image = image[:, :, None].repeat(3, axis=2)
        if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
            raise InputError(f"must be an (H, W, 3) uint8 array, not {image.shape} {image.dtype}")
        check_limit(image.size // 3, MAX_PIXELS, "pixels")
    return np.ascontiguousarray(image[:, :, ::-1])
