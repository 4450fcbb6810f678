"""Boxes and labels that a caller brings, checked against what a model can use."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.structures import Boxes, Instances
from detectron2.utils.logger import log_first_n

from sgg_d2.api.labels import LabelMap, LabelMatcher
from sgg_d2.errors import InputError, located
from sgg_d2.limits import MAX_BOXES_FOR_A_MODEL, check_limit
from sgg_d2.structures import Task
from sgg_d2.utils import checks


@dataclass(frozen=True)
class GivenObjects:
    """Checked boxes, and their classes if the model is told them."""

    boxes: list[tuple[float, float, float, float]]
    classes: list[int] | None

    def doubt(self, image: np.ndarray) -> str | None:
        """Why these may not be pixels of the (H, W, 3) image."""
        corners, size = np.reshape(self.boxes, (-1, 4)), image.shape[1::-1]
        if len(corners) and corners.max() <= 1.5 and min(size) > 4:
            return "the boxes look like fractions of the image, but are read as pixels"
        if (corners[:, :2] > size).any() or (corners[:, 2:] < 0).any():
            return "a box lies wholly outside the image; were the boxes made at another size?"
        return None


class GivenChecker:
    def __init__(self, task: Task, classes: Sequence[str], label_map: LabelMap | None) -> None:
        self._task = task
        self._classes = classes
        self.labels = LabelMatcher(classes, label_map)

    def __call__(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        if boxes is None:
            if self._task.boxes_given:
                raise InputError(f"a {self._task.value} model needs the objects' boxes")
            if labels is not None:
                raise InputError("labels need boxes")
            return None
        rows = _as_rows(boxes)
        labels = [None] * len(rows) if labels is None else list(labels)
        if len(labels) != len(rows):
            raise InputError(f"there are {len(rows)} boxes and {len(labels)} labels")
        kept = [i for i, label in enumerate(labels) if not self.labels.drops(label)]
        with located("the image"):
            check_limit(len(kept), MAX_BOXES_FOR_A_MODEL, "boxes")
        corners = [checks.as_box(checks.unwrapped(rows[i]), f"box {i}") for i in kept]
        names = [label for i in kept if (label := labels[i]) is not None]
        if self._task is Task.SGCLS or not (names or self._task.labels_given):
            return GivenObjects(corners, None)
        if len(names) != len(kept):
            reason = "give one for each" if names else "a predcls model needs one for each"
            raise InputError(f"there are {len(kept)} boxes and {len(names)} labels; {reason}")
        return GivenObjects(corners, [each for each in self.labels(names) if each is not None])

    def from_instances(
        self,
        found: Instances,
        image: np.ndarray,
        labels: Sequence[str] | None,
        class_names: Sequence[str] | None,
    ) -> GivenObjects | None:
        if not found.has("pred_boxes"):
            raise InputError("the Instances have no pred_boxes")
        boxes = found.pred_boxes.clone()
        boxes.scale(image.shape[1] / found.image_size[1], image.shape[0] / found.image_size[0])
        if labels is None and found.has("pred_classes") and self._task is not Task.SGCLS:
            labels = self._name(found.pred_classes.tolist(), class_names)
        return self(boxes, labels)

    def _name(self, classes: list[int], names: Sequence[str] | None) -> list[str]:
        if names is None:
            names = self._classes
            message = "pred_classes are read as this model's classes; if not, pass class_names."
            log_first_n(logging.WARNING, message, name=__name__)
        return [names[checks.as_index(each, "a class", len(names), "names")] for each in classes]


def _as_rows(boxes: Any) -> list[Any]:
    if isinstance(boxes, Mapping | str):
        raise InputError(
            f"boxes must be rows of corners or Instances, not a {type(boxes).__name__}"
        )
    return checks.as_list(
        checks.unwrapped(boxes.tensor if isinstance(boxes, Boxes) else boxes), "boxes"
    )
