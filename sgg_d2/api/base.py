"""What every model does around a call on one image: it reads the image and the caller's boxes."""

import io
import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import TransformList
from detectron2.structures import Instances
from detectron2.utils.logger import log_first_n
from PIL import Image

from sgg_d2.api.detector_results import ClassNames
from sgg_d2.api.given import GivenChecker, GivenObjects
from sgg_d2.data.images import read_image, to_rgb
from sgg_d2.data.preprocessing import (
    build_augmentations,
    move_boxes,
    transform_boxes,
    transform_image,
)
from sgg_d2.errors import MAX_PIXELS, InputError, check_limit, located
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.utils.files import PathLike

ImageLike = PathLike | Image.Image | np.ndarray | bytes | bytearray | memoryview | IO[bytes]
# The model's input for an image, without any objects, and the transforms that have made it.
Resized = tuple[dict[str, Any], TransformList]


@dataclass(frozen=True, eq=False)
class PreparedImage:
    """An image with all the resizing done that can be done before a network runs.

    Attributes:
        rgb, given: its (H, W, 3) pixels and the caller's objects. Either may be None.
        resized: the image as the model takes it, if that will read it.
        for_detector: the image as a separate detector takes it, if one will.
    """

    rgb: np.ndarray | None
    given: GivenObjects | None
    resized: Resized | None = None
    for_detector: np.ndarray | None = None


class BasePredictor:
    """The base of `SceneGraphPredictor` and of the topic models' predictors.

    A subclass's call is `read_call`, then `output_for`, then its own way from that output to a
    graph, and then `with_source`. A call changes nothing in the model, so threads may share one.

    Attributes:
        cfg: the model's config.
        model: the detectron2 model, in evaluation mode.
        vocabulary: the names of its classes and predicates.
        given: checks the boxes and labels that a caller brings.
    """

    def __init__(
        self, cfg: CfgNode, model: Any, vocabulary: Vocabulary, given: GivenChecker
    ) -> None:
        self.cfg = cfg
        self.model = model.eval()
        self.vocabulary = vocabulary
        self.given = given
        self._augmentations = build_augmentations(cfg, is_train=False)

    def check_given(self, boxes: Any, labels: Sequence[Any] | None) -> GivenObjects | None:
        """Checks (N, 4) boxes and N labels, or their absence, against what this model needs."""
        return self.given(boxes, labels)

    def needs_image(self, given: GivenObjects | None) -> bool:
        """Says whether the output for these objects depends on the image's pixels."""
        return True

    def read_call(
        self,
        image: ImageLike | None,
        boxes: Any = None,
        labels: Sequence[str] | Sequence[int] | None = None,
        *,
        exif: bool = True,
        class_names: ClassNames | None = None,
        scores: Any = None,
        box_scores: str | None = None,
        pairs: Any = None,
    ) -> tuple[np.ndarray | None, GivenObjects | None]:
        """Reads and checks the arguments that `SceneGraphPredictor.__call__` explains.

        Returns:
            The (H, W, 3) RGB image, and the given objects. Either is None if it was not given.
        """
        rgb = None if image is None else as_rgb(image, exif)
        if boxes is None:
            if scores is not None:
                raise InputError("scores need boxes")
            if pairs is not None:
                raise InputError("pairs need boxes, since they are positions among those")
            return rgb, self.check_given(None, labels)
        size = None if rgb is None else rgb.shape[:2]
        given = self.given.from_result(
            boxes,
            size,
            labels,
            class_names,
            scores,
            box_scores,
            check=self.check_given,
            pairs=pairs,
        )
        if size := size or given.image_size:
            given.refuse_fractions(*size)
        if rgb is not None and (warning := given.coordinate_warning(rgb)):
            log_first_n(logging.WARNING, warning, name=__name__, key="message")
        return rgb, given

    def output_for(
        self, rgb: np.ndarray | None, given: GivenObjects | None, **other_inputs: Any
    ) -> dict[str, Any]:
        """Resizes an (H, W, 3) RGB image with its objects, and returns the model's output for it.

        `other_inputs` are added to the dictionary that the model gets, such as "options".
        """
        inputs = self._inputs_for(rgb, given)
        with torch.no_grad():
            return self.model([inputs | other_inputs])[0]

    def _resize(self, rgb: np.ndarray) -> Resized:
        steps, image_format = self._augmentations, self.cfg.INPUT.FORMAT
        inputs, _, transforms = transform_image(rgb, np.empty((0, 4)), steps, image_format)
        return inputs, transforms

    def _inputs_for(
        self, rgb: np.ndarray | None, given: GivenObjects | None, resized: Resized | None = None
    ) -> dict[str, Any]:
        """Makes the model's dictionary for an image, which may be `resized` already."""
        corners = np.array(given.boxes if given else [], dtype=np.float32).reshape(-1, 4)
        if given is None or self.needs_image(given):
            if rgb is None:
                raise InputError(
                    "the image is needed, unless the model reads only labels and boxes"
                )
            pixels, transforms = resized or self._resize(rgb)
            inputs, boxes = dict(pixels), move_boxes(corners, transforms)
            size = tuple(inputs["image"].shape[1:])
        else:
            extent = [math.ceil(corners[:, axis].max(initial=1)) for axis in (3, 2)]
            height, width = (given.image_size or extent) if rgb is None else rgb.shape[:2]
            inputs = {"height": height, "width": width}
            size, boxes = transform_boxes((height, width), corners, self._augmentations)
        if given is not None:
            objects = inputs["given_objects"] = Instances(size, pred_boxes=boxes)
            if given.classes is not None:
                objects.pred_classes = torch.tensor(given.classes, dtype=torch.int64)
            if given.scores and given.scores_rank:
                objects.box_scores = torch.tensor([1.0 if x is None else x for x in given.scores])
        return inputs


def with_source(graph: SceneGraph, image: ImageLike | None, exif: bool) -> SceneGraph:
    """Notes in a graph which file it is of, if any, and whether that was turned upright."""
    file_name = os.fspath(image) if isinstance(image, str | os.PathLike) else None
    return replace(graph, file_name=file_name, exif=exif)


def with_bytes_read(image: Any) -> Any:
    """Returns the contents of a buffer or a file object as bytes, and any other image as it is.

    As in PIL, a file that can seek is read from its start. It is left open.
    """
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    if isinstance(image, os.PathLike) or not hasattr(image, "read"):
        return image
    if isinstance(image, io.TextIOBase):
        raise InputError('the image is a file in text mode; open it with "rb"')
    try:
        if hasattr(image, "seekable") and image.seekable():
            image.seek(0)
        return image.read()
    except (OSError, ValueError) as error:
        raise InputError(f"the image cannot be read: {error}") from None


def as_rgb(image: ImageLike, exif: bool) -> np.ndarray:
    """Turns an image into an (H, W, 3) RGB array.

    Args:
        image: a path, the bytes of a file, a binary file object, a PIL image or a BGR array.
        exif: first turn any but an array upright, as its EXIF data says.
    """
    image = with_bytes_read(image)
    if isinstance(image, str | os.PathLike | bytes):
        return read_image(image, exif)
    if not isinstance(image, Image.Image | np.ndarray):
        hint = "; for several images, a SceneGraphPredictor has `batch` and `predict_many`"
        raise InputError(
            "an image is a path, a file's bytes, a PIL image or an array, "
            f"not {type(image).__name__}{hint * isinstance(image, list | tuple | Iterator)}"
        )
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
    # Channel by channel, this is several times as fast as a copy of the reversed array.
    return np.ascontiguousarray(np.stack([image[:, :, channel] for channel in (2, 1, 0)], axis=2))
