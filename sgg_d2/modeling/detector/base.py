"""The interface of an object detector that stands apart from the relation model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.layers import batched_nms, nms
from detectron2.structures import Boxes
from torch import Tensor

from sgg_d2.structures import Vocabulary
from sgg_d2.structures.instances import Detections


@dataclass(frozen=True)
class Calibration:
    """Turns a network's scores into the chance that box and label are right, by Platt scaling.

    The logit is multiplied by `slope`. To it are added `offset`, and `size_slope` times the
    logarithm of the share of the image that the box covers.
    """

    slope: float
    offset: float
    size_slope: float = 0.0

    def __call__(self, scores: Tensor, shares: Tensor) -> Tensor:
        """Gives the (M,) calibrated scores of boxes that cover these (M,) shares of the image."""
        sizes = self.size_slope * shares.clamp(min=1e-9).log()
        return (self.slope * scores.logit() + self.offset + sizes).sigmoid()


class Detector:
    """Finds, names and scores the objects of a photograph, for any relation model to relate.

    A subclass implements `load` and `candidates`. With `resize_ahead` and `candidates_of_batch` it
    can make folders quicker. Calls change nothing in a detector, so threads may share one.

    Attributes:
        name: what the user called it, for messages.
        classes: all that it can find, or None if it looks for whatever names it is given.
        calibration: corrects the scores of `candidates`, if it is set.
        int8: whether it may compute in int8, if it knows how. `--fast` sets it after `load`.
    """

    # Boxes of one name that overlap this much are one object, and so are boxes of any two names
    # that overlap as much as the second figure.
    same_name_iou = 0.5
    any_name_iou = 0.85
    min_score = 0.02
    calibration: Calibration | None = None
    int8 = False

    def __init__(self, name: str, classes: Sequence[str] | None) -> None:
        self.name = name
        self.classes = None if classes is None else tuple(classes)

    @classmethod
    def load(cls, name: str, device: torch.device, precision: torch.dtype) -> "Detector | None":
        """Loads the detector that `name` stands for, or returns None if it is of another kind.

        Args:
            name: the value of `--detector`.
            device: where it runs.
            precision: the number format of its heavy layers.
        """
        raise NotImplementedError

    def candidates(self, rgb: np.ndarray, classes: tuple[str, ...]) -> tuple[Tensor, ...]:
        """Runs the network, with no need to filter what it finds.

        Args:
            rgb: an (H, W, 3) 8-bit image.
            classes: the names to look for. If `self.classes` is set, they are among those.

        Returns:
            (M, 4) corners in pixels of `rgb`, (M,) labels that index `classes`, and (M,) scores
            from 0 to 1.
        """
        raise NotImplementedError

    def resize_ahead(self, rgb: np.ndarray) -> np.ndarray:
        """Resizes an (H, W, 3) 8-bit image to the one that the network is to get in its place.

        In a folder, other threads do this while the network is busy, so slow resizing belongs
        here. Corners that are found in the result are scaled back to `rgb`. A subclass that
        replaces `candidates` but not this method gets the whole image, and may pass that on.
        """
        return rgb

    def input_for(self, rgb: np.ndarray) -> np.ndarray:
        """Gives the image that `candidates` gets for an (H, W, 3) one; see `resize_ahead`."""
        return rgb if self._has_newer_candidates_than("resize_ahead") else self.resize_ahead(rgb)

    def candidates_of_batch(
        self, rgbs: Sequence[np.ndarray], classes: tuple[str, ...]
    ) -> list[tuple[Tensor, ...]]:
        """Gives the `candidates` of each image. No image may change what is found in another."""
        return [self.candidates(rgb, classes) for rgb in rgbs]

    @torch.no_grad()
    def __call__(self, rgb: np.ndarray, classes: Sequence[str], max_boxes: int = 40) -> Detections:
        """Finds the best `max_boxes` distinct objects of these classes, best first, on the CPU.

        Their boxes are in pixels of `rgb`, and their `given_labels` index `vocabulary.classes`.
        """
        classes, prepared = tuple(classes), self.input_for(rgb)
        return self._distinct(self.candidates(prepared, classes), rgb, prepared, classes, max_boxes)

    @torch.no_grad()
    def detect_batch(
        self,
        rgbs: Sequence[np.ndarray],
        classes: Sequence[str],
        max_boxes: int = 40,
        prepared: Sequence[np.ndarray] | None = None,
    ) -> list[Detections]:
        """Gives what a call gives for each (H, W, 3) image, whatever their sizes.

        `prepared` has the `input_for` each of them, if that is made already.
        """
        has_changed_call = type(self).__call__ is not Detector.__call__
        if has_changed_call or self._has_newer_candidates_than("candidates_of_batch"):
            return [self(rgb, classes, max_boxes) for rgb in rgbs]
        classes, prepared = tuple(classes), prepared or list(map(self.input_for, rgbs))
        found = self.candidates_of_batch(prepared, classes)
        return [
            self._distinct(candidates, rgb, seen, classes, max_boxes)
            for candidates, rgb, seen in zip(found, rgbs, prepared, strict=True)
        ]

    def _has_newer_candidates_than(self, method: str) -> bool:
        """Says whether `candidates` was replaced, and a method written for the old one was not."""
        owners = [self, *type(self).__mro__]
        of_candidates, of_method = (
            next(index for index, owner in enumerate(owners) if name in vars(owner))
            for name in ("candidates", method)
        )
        return of_candidates < of_method and owners[of_method] is not Detector

    def _distinct(
        self,
        candidates: tuple[Tensor, ...],
        rgb: np.ndarray,
        prepared: np.ndarray,
        classes: tuple[str, ...],
        max_boxes: int,
    ) -> Detections:
        """Keeps the best distinct candidates of the `prepared` image, in pixels of `rgb`."""
        size = rgb.shape[0], rgb.shape[1]
        corners, labels, scores = (part.cpu() for part in candidates)
        boxes, scores = Boxes(corners.float().clone()), scores.float()
        if prepared.shape != rgb.shape:
            boxes.scale(size[1] / prepared.shape[1], size[0] / prepared.shape[0])
        boxes.clip(size)
        if self.calibration is not None:
            scores = self.calibration(scores, boxes.area() / (size[0] * size[1]))
        kept = (boxes.nonempty() & (scores >= self.min_score)).nonzero()[:, 0]
        kept = kept[batched_nms(boxes.tensor[kept], scores[kept], labels[kept], self.same_name_iou)]
        kept = kept[nms(boxes.tensor[kept], scores[kept], self.any_name_iou)][:max_boxes]
        return Detections(
            size,
            feature_maps={},
            boxes=boxes.tensor[kept],
            given_labels=labels[kept],
            scores=scores[kept],
            vocabulary=Vocabulary(classes, ()),
        )
