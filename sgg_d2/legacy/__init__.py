"""The published detector, where it differs from detectron2's, and the import of its checkpoints.

The published weights were fitted to the arithmetic of maskrcnn-benchmark. Each difference is a
registered component that configs/vg150/Base-RCNN-X101.yaml selects; no other code knows of them.
"""

from sgg_d2.legacy.augmentations import LegacyAugmentations
from sgg_d2.legacy.boxes import InclusiveBoxes
from sgg_d2.legacy.roi_heads import LegacyFilter, LegacyROIHeads
from sgg_d2.legacy.rpn import LegacyAnchorGenerator, LegacyRPN

__all__ = [
    "InclusiveBoxes",
    "LegacyAnchorGenerator",
    "LegacyAugmentations",
    "LegacyFilter",
    "LegacyROIHeads",
    "LegacyRPN",
]
