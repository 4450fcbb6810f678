"""Resizing that rounds down, and flipping of inclusive corners."""

import numpy as np
from detectron2.data import transforms as T

from sgg_d2.data.preprocessing import AUGMENTATION_REGISTRY, StandardAugmentations


def resized_shape(height: int, width: int, short_side: int, max_long_side: int) -> tuple[int, int]:
    """Often a pixel less than detectron2's, which is enough to change the detections."""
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
    resize_class = _Resize
    flip_class = _Flip
