"""The parts in which the detector of the published models differs from detectron2's.

The published weights were fitted to the arithmetic of maskrcnn-benchmark. Each difference is a
registered component that configs/vg150/Base-RCNN-X101.yaml selects; no other code knows of them.
"""

from sgg_d2.modeling.legacy.boxes import InclusiveBoxes, LegacyAugmentations
from sgg_d2.modeling.legacy.detector import (
    LegacyAnchorGenerator,
    LegacyFilter,
    LegacyROIHeads,
    LegacyRPN,
)

__all__ = [
    "InclusiveBoxes",
    "LegacyAnchorGenerator",
    "LegacyAugmentations",
    "LegacyFilter",
    "LegacyROIHeads",
    "LegacyRPN",
]
