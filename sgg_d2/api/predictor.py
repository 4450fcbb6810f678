"""`SceneGraphPredictor`: from an image, and optionally its boxes, to a `SceneGraph`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from PIL import Image

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.config import config_from_text, predicts_relations
from sgg_d2.data.images import read_image, to_rgb
from sgg_d2.data.preprocessing import build_augmentations, given_objects, transform_image
from sgg_d2.errors import InputError, located
from sgg_d2.modeling import SceneGraphRCNN
from sgg_d2.modeling.ranking import rank_with_graph_constraint, rank_without_graph_constraint
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Task, Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike

ImageLike = PathLike | Image.Image | np.ndarray


class SceneGraphPredictor:
    """
    Example:
        predictor = SceneGraphPredictor.from_checkpoint("model_final.pth")
        predictor("street.jpg", top_k=5).triplets()
    """

    def __init__(self, cfg: CfgNode, model: SceneGraphRCNN, vocabulary: Vocabulary) -> None:
        self.cfg = cfg
        self.model = model.eval()
        self.model.roi_heads.relation.computes_all_scorings = False
        self.vocabulary = vocabulary
        self.task = Task(cfg.MODEL.RELATION_HEAD.TASK)
        self._augmentations = build_augmentations(cfg, is_train=False)

    @classmethod
    def from_checkpoint(
        cls, path: PathLike, opts: Sequence[Any] = (), *, scoring: str | None = None
    ) -> "SceneGraphPredictor":
        """Needs no other file and, for a local one, no network.

        Args:
            path: a file, a URL, or hf://OWNER/REPOSITORY[/FILE].
            opts: KEY VALUE pairs that change the stored config.
            scoring: "biased", "dlfe", or for the causal predictor "tde", "te" or "nie".
                The default is the checkpoint's own.
        """
        checkpoint = Checkpoint.read(path)
        with located(path):
            if checkpoint.metadata is None:
                raise InputError("has no config and names, so sgg_d2 did not write it")
            overrides = ["MODEL.RELATION_HEAD.SCORING", scoring] if scoring else []
            cfg = config_from_text(checkpoint.metadata.config, [*(opts or ()), *overrides])
            if not predicts_relations(cfg):
                raise InputError("is a detector without a relation head")
        cfg.MODEL.WEIGHTS = str(path)
        if cfg.MODEL.META_ARCHITECTURE == "GeneralizedRCNN":
            cfg.MODEL.META_ARCHITECTURE = "SceneGraphRCNN"
        with located(path):
            model = build_model(cfg)
        checkpoint.load_into(model)
        with located(path):
            model.roi_heads.relation.check_scoring()
        return cls(cfg, model, checkpoint.metadata.vocabulary)

    def __call__(
        self,
        image: ImageLike,
        boxes: Any = None,
        labels: Sequence[str] | None = None,
        top_k: int | None = 20,
        *,
        graph_constraint: bool = True,
        exif: bool = True,
    ) -> SceneGraph:
        """
        Args:
            image: a path, a PIL image, or an (H, W, 3) 8-bit BGR array as OpenCV gives.
            boxes: (N, 4) x1, y1, x2, y2, which come back in their order. Only SGDet does without.
            labels: the N class names. PredCls needs them, SGDet takes them, SGCls finds its own.
            top_k: how many relations to keep; None keeps all.
            graph_constraint: list each ordered pair with its best predicate only.
            exif: turn the image upright first, as its EXIF data says.
        """
        if top_k is not None:
            top_k = checks.as_integer(top_k, "top_k", minimum=0)
        corners = None if boxes is None else _as_corners(boxes)
        classes = self.check_given(corners, labels)
        rgb = _as_rgb(image, exif)
        instances = self._run(rgb, corners, classes)

        objects = self._objects(instances)
        if corners is not None:  # Exactly as given, not scaled there and back.
            objects = [replace(item, box=box) for item, box in zip(objects, corners, strict=True)]
        return SceneGraph(
            objects,
            self._relations(instances, top_k, graph_constraint),
            file_name=os.fspath(image) if isinstance(image, str | os.PathLike) else None,
            width=rgb.shape[1],
            height=rgb.shape[0],
            exif=exif,
        )

    def check_given(
        self, boxes: Sequence[Any] | None, labels: Sequence[str | None] | None
    ) -> list[int] | None:
        """Refuses what this model cannot work from, and returns the classes that it is told."""
        if boxes is None:
            if self.task.boxes_given:
                raise InputError(f"a {self.task.value} model needs the objects' boxes")
            if labels is not None:
                raise InputError("labels need boxes")
            return None
        names = [name for name in ([] if labels is None else labels) if name is not None]
        if self.task is Task.SGCLS or not (names or self.task.labels_given):
            return None
        if len(names) != len(boxes):
            reason = "a predcls model needs one for each" if not names else "give one for each"
            raise InputError(f"there are {len(boxes)} boxes and {len(names)} labels; {reason}")
        return self.vocabulary.class_indices(names)

    def _run(self, rgb: np.ndarray, corners: Any, classes: list[int] | None) -> Instances:
        source_boxes = np.array(corners or [], dtype=np.float32).reshape(-1, 4)
        inputs, boxes, _ = transform_image(
            rgb, source_boxes, self._augmentations, self.cfg.INPUT.FORMAT
        )
        if corners is not None:
            inputs["given_objects"] = given_objects(inputs["image"], boxes, classes)
        with torch.no_grad():
            return self.model([inputs])[0]["instances"].to("cpu")

    def _objects(self, instances: Instances) -> list[GraphObject]:
        columns = instances.pred_boxes.tensor, instances.pred_classes, instances.scores
        return [
            GraphObject(tuple(box), self.vocabulary.classes[label], score)
            for box, label, score in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _relations(
        self, instances: Instances, top_k: int | None, graph_constraint: bool
    ) -> list[GraphRelation]:
        pairs = instances.relations.pairs
        scores = instances.relations.predicate_scores[self.model.roi_heads.relation.scoring]
        rank = rank_with_graph_constraint if graph_constraint else rank_without_graph_constraint
        rows, predicates, scores = (x[:top_k] for x in rank(pairs, scores, instances.scores))
        columns = pairs[rows].tolist(), predicates.tolist(), scores.tolist()
        return [
            GraphRelation(subject, self.vocabulary.predicates[predicate], object_, score)
            for (subject, object_), predicate, score in zip(*columns, strict=True)
        ]


def _as_rgb(image: ImageLike, exif: bool) -> np.ndarray:
    if isinstance(image, Image.Image):
        return to_rgb(image, exif)
    if isinstance(image, str | os.PathLike):
        return read_image(image, exif)
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image is a path, a PIL image or an array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
        raise InputError(f"an image array must be (H, W, 3) uint8, not {image.shape} {image.dtype}")
    return np.ascontiguousarray(image[:, :, ::-1])


def _as_corners(boxes: Any) -> list[tuple[float, float, float, float]]:
    rows = boxes.tensor if isinstance(boxes, Boxes) else boxes
    return [
        checks.as_box(box.tolist() if hasattr(box, "tolist") else box, f"box {position}")
        for position, box in enumerate(rows)
    ]
