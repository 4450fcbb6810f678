"""Turns pixels and boxes into a model's input, for data sets and single images alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances
from PIL import Image

from sgg_d2.registry import AUGMENTATION_REGISTRY


class ResizeShortestEdge(T.ResizeShortestEdge):
    """Resizes as detectron2's class does, except that every side keeps at least one pixel."""

    def get_transform(self, image: np.ndarray) -> T.Transform:
        resize = super().get_transform(image)
        if not isinstance(resize, T.ResizeTransform):
            return resize
        size = (max(side, 1) for side in (resize.new_h, resize.new_w))
        return T.ResizeTransform(resize.h, resize.w, *size, self.interp)


class ResizeToPatches(T.Augmentation):
    """Resizes to about `count` whole patches of `size` pixels, as near the aspect as those allow.

    A ViT then costs the same for every image, and needs no padding.
    """

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.count, self.size = count, size

    def get_transform(self, image: np.ndarray) -> T.Transform:
        height, width = image.shape[:2]
        scale = math.sqrt(self.count / (height * width))
        # The limits are for a strip, which is less than one patch high at that scale.
        rows, columns = (min(max(round(side * scale), 1), self.count) for side in (height, width))
        new_size = rows * self.size, columns * self.size
        return T.ResizeTransform(height, width, *new_size, Image.Resampling.BICUBIC)


@AUGMENTATION_REGISTRY.register()
class StandardAugmentations:
    """Crops, resizes and flips as the INPUT keys say."""

    resize_class: type[T.ResizeShortestEdge] = ResizeShortestEdge
    flip_class: type[T.RandomFlip] = T.RandomFlip

    @classmethod
    def build(cls, settings: CfgNode, is_train: bool) -> list[T.Augmentation]:
        """Returns the augmentations for `cfg.INPUT`. In testing the image is only resized."""
        steps = [cls._resize(settings, is_train)]
        if not is_train:
            return steps
        if settings.CROP.ENABLED:
            steps.insert(0, T.RandomCrop(settings.CROP.TYPE, settings.CROP.SIZE))
        if settings.RANDOM_FLIP == "horizontal":
            steps.append(cls.flip_class())
        return steps

    @classmethod
    def _resize(cls, settings: CfgNode, is_train: bool) -> T.Augmentation:
        if settings.PATCHES.COUNT:
            return ResizeToPatches(settings.PATCHES.COUNT, settings.PATCHES.SIZE)
        if not is_train:
            return cls.resize_class(settings.MIN_SIZE_TEST, settings.MAX_SIZE_TEST, "choice")
        sizes = settings.MIN_SIZE_TRAIN, settings.MAX_SIZE_TRAIN, settings.MIN_SIZE_TRAIN_SAMPLING
        return cls.resize_class(*sizes)


def build_augmentations(cfg: CfgNode, is_train: bool) -> list[T.Augmentation]:
    """Builds the augmentations of the registered class that `INPUT.AUGMENTATIONS` names."""
    return AUGMENTATION_REGISTRY.get(cfg.INPUT.AUGMENTATIONS).build(cfg.INPUT, is_train)


def transform_image(
    rgb: np.ndarray,
    boxes: np.ndarray,
    augmentations: Sequence[T.Augmentation],
    image_format: str,
) -> tuple[dict[str, Any], Boxes, T.TransformList]:
    """Augments an image together with its boxes, which are neither clipped nor dropped.

    Args:
        rgb: (H, W, 3) pixels.
        boxes: (N, 4) corners in them.
        augmentations: what to apply, in order.
        image_format: the channel order that the model takes, "RGB" or "BGR".

    Returns:
        The model's input with "image", "height" and "width"; the boxes in that image; and the
        transforms that were applied.
    """
    inputs = T.AugInput(rgb)
    transforms = T.AugmentationList(list(augmentations))(inputs)
    channels = inputs.image.transpose(2, 0, 1)
    image = torch.from_numpy((channels if image_format == "RGB" else channels[::-1]).copy())
    moved = move_boxes(boxes, transforms)
    return {"image": image, "height": rgb.shape[0], "width": rgb.shape[1]}, moved, transforms


def move_boxes(boxes: np.ndarray, transforms: T.TransformList) -> Boxes:
    """Moves (N, 4) corners into the image that the transforms have made."""
    return Boxes(torch.from_numpy(transforms.apply_box(boxes.astype(np.float32))))


def transform_frame(
    size: tuple[int, int], boxes: np.ndarray, augmentations: Sequence[T.Augmentation]
) -> tuple[tuple[int, int], Boxes, T.TransformList]:
    """Moves (N, 4) boxes as `transform_image` would, without touching any pixels.

    Returns:
        The height and width that an image of `size` would have; the boxes in it; and the
        transforms that were applied.
    """
    frame = _BlankImage(*size)
    transforms = T.AugmentationList(list(augmentations))(frame)
    return frame.image.shape[:2], move_boxes(boxes, transforms), transforms


def transform_boxes(
    size: tuple[int, int], boxes: np.ndarray, augmentations: Sequence[T.Augmentation]
) -> tuple[tuple[int, int], Boxes]:
    """Gives the size and the boxes of `transform_frame`."""
    return transform_frame(size, boxes, augmentations)[:2]


class _BlankImage(T.AugInput):
    """Shows augmentations an image of the right size, which takes no memory and no time."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__(np.broadcast_to(np.uint8(0), (height, width, 3)))

    def transform(self, step: T.Transform) -> None:
        if isinstance(step, T.ResizeTransform):
            self.image = np.broadcast_to(np.uint8(0), (step.new_h, step.new_w, 3))
        else:
            super().transform(step)


def given_objects(image: torch.Tensor, boxes: Boxes, labels: Sequence[int] | None) -> Instances:
    """Builds the "given_objects" of a model's input, for PredCls and SGCls.

    Args:
        image: the (3, H, W) input image.
        boxes: N boxes in it.
        labels: their N class indices, or None if the model is to predict them.
    """
    objects = Instances(tuple(image.shape[1:]), pred_boxes=boxes)
    if labels is not None:
        objects.pred_classes = torch.as_tensor(labels, dtype=torch.int64)
    return objects
