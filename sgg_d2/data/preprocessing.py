"""From pixels and boxes to a model's input, for data sets and single images alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import detection_utils
from detectron2.data import transforms as T
from detectron2.structures import Boxes, Instances


def build_augmentations(cfg: CfgNode, is_train: bool) -> list[T.Augmentation]:
    augmentations = detection_utils.build_augmentation(cfg, is_train)
    if is_train and cfg.INPUT.CROP.ENABLED:
        augmentations.insert(0, T.RandomCrop(cfg.INPUT.CROP.TYPE, cfg.INPUT.CROP.SIZE))
    return augmentations


def transform_image(
    rgb: np.ndarray,
    boxes: np.ndarray,
    augmentations: Sequence[T.Augmentation],
    image_format: str,
) -> tuple[dict[str, Any], Boxes, T.TransformList]:
    """Augments an (H, W, 3) image with its (N, 4) boxes, which are neither clipped nor dropped.

    Returns:
        The model's input with "image", "height" and "width"; the boxes in it; what was applied.
    """
    inputs = T.AugInput(rgb if image_format == "RGB" else np.ascontiguousarray(rgb[:, :, ::-1]))
    transforms = T.AugmentationList(list(augmentations))(inputs)
    image = torch.from_numpy(inputs.image.transpose(2, 0, 1).copy())
    moved = Boxes(torch.from_numpy(transforms.apply_box(boxes.astype(np.float64))))
    return {"image": image, "height": rgb.shape[0], "width": rgb.shape[1]}, moved, transforms


def given_objects(image: torch.Tensor, boxes: Boxes, labels: Sequence[int] | None) -> Instances:
    """The value of "given_objects" in a model's input: boxes, and labels if it may see them."""
    objects = Instances(tuple(image.shape[1:]), pred_boxes=boxes)
    if labels is not None:
        objects.pred_classes = torch.as_tensor(labels, dtype=torch.int64)
    return objects
