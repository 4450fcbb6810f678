"""Boxes whose corners are pixels that belong to them, and how those are resized and flipped."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.poolers import convert_boxes_to_pooler_format
from detectron2.structures import Boxes
from torch import Tensor

from sgg_d2.data.preprocessing import StandardAugmentations
from sgg_d2.layers.boxes import ContinuousBoxes
from sgg_d2.layers.pooling import PyramidPooler
from sgg_d2.registry import AUGMENTATION_REGISTRY, BOX_CONVENTION_REGISTRY


class _InclusiveTransform:
    """Applies detectron2's box regression to boxes with inclusive corners."""

    def __init__(self, weights: Sequence[float]) -> None:
        self._continuous = Box2BoxTransform(tuple(weights))

    def get_deltas(self, sources: Tensor, targets: Tensor) -> Tensor:
        return self._continuous.get_deltas(*map(INCLUSIVE.to_continuous, (sources, targets)))

    def apply_deltas(self, deltas: Tensor, boxes: Tensor) -> Tensor:
        decoded = self._continuous.apply_deltas(deltas, INCLUSIVE.to_continuous(boxes))
        return INCLUSIVE.from_continuous(decoded.unflatten(1, (-1, 4))).flatten(1)


class _InclusivePooler(PyramidPooler):
    """Chooses a level by the inclusive area, but pools between the corners as they are."""

    def levels_of(self, boxes_by_image: list[Boxes]) -> Tensor:
        areas = INCLUSIVE.areas(torch.cat([boxes.tensor for boxes in boxes_by_image]))
        sizes = areas.clamp(min=0).sqrt() / self.canonical_box_size
        levels = torch.floor(self.canonical_level + torch.log2(sizes + 1e-6))
        return levels.clamp(self.min_level, self.max_level) - self.min_level

    def pool_by_level(self, maps: list[Tensor], boxes_by_image: list[Boxes]) -> Tensor:
        regions = convert_boxes_to_pooler_format(boxes_by_image)
        levels = self.levels_of(boxes_by_image)
        pooled = maps[0].new_zeros(regions.shape[0], maps[0].shape[1], *self.output_size)
        for level, (pool, level_map) in enumerate(zip(self.level_poolers, maps, strict=True)):
            chosen = (levels == level).nonzero()[:, 0]
            pooled.index_put_((chosen,), pool(level_map, regions[chosen]).to(pooled.dtype))
        return pooled


@BOX_CONVENTION_REGISTRY.register()
class InclusiveBoxes(ContinuousBoxes):
    """Measures boxes in whole pixels: a box is x2 - x1 + 1 wide, and the last column is W - 1."""

    extra_size = 1
    pooler_class = _InclusivePooler
    transform_class = _InclusiveTransform


INCLUSIVE = InclusiveBoxes()


def widened(boxes: Boxes) -> Boxes:
    """Makes inclusive boxes continuous for detectron2's matchers, which add no extra pixel."""
    return Boxes(INCLUSIVE.to_continuous(boxes.tensor))


def narrowed(boxes: Boxes) -> Boxes:
    """Undoes `widened`."""
    return Boxes(INCLUSIVE.from_continuous(boxes.tensor))


def resized_shape(height: int, width: int, short_side: int, max_long_side: int) -> tuple[int, int]:
    """Returns the height and width to which maskrcnn-benchmark resizes an image.

    That is often a pixel less than in detectron2, which is enough to change the detections.
    """
    short, long = sorted((height, width))
    if long / short * short_side > max_long_side:
        short_side = max(round(max_long_side * short / long), 1)
    long_side = short_side * long // short
    return (short_side, long_side) if height < width else (long_side, short_side)


class _Resize(T.ResizeShortestEdge):
    def get_transform(self, image: np.ndarray) -> T.Transform:
        sizes = self.short_edge_length
        size = int(np.random.choice(range(sizes[0], sizes[1] + 1) if self.is_range else sizes))
        if size == 0:
            return T.NoOpTransform()
        height, width = image.shape[:2]
        return T.ResizeTransform(height, width, *resized_shape(height, width, size, self.max_size))


class _Flip(T.RandomFlip):
    def get_transform(self, image: np.ndarray) -> T.Transform:
        flip = super().get_transform(image)
        # The width only moves coordinates, and the last pixel's is one less than it.
        return T.HFlipTransform(flip.width - 1) if isinstance(flip, T.HFlipTransform) else flip


@AUGMENTATION_REGISTRY.register()
class LegacyAugmentations(StandardAugmentations):
    """Resizes by `resized_shape`, and flips x to W - 1 - x."""

    resize_class = _Resize
    flip_class = _Flip
