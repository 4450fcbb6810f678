"""Box arithmetic. Boxes are (..., 4) tensors of x1, y1, x2, y2."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.poolers import ROIPooler
from detectron2.utils.registry import Registry
from torch import Tensor

BOX_CONVENTION_REGISTRY = Registry("BOX_CONVENTION")


@BOX_CONVENTION_REGISTRY.register()
class ContinuousBoxes:
    """detectron2's convention: corners are points, so a box is x2 - x1 wide.

    Models take everything that depends on the convention from an object of this class, so that
    weights trained under another one need only a subclass.
    """

    extra_size = 0  # Added to x2 - x1 to give a width.
    pooler_class: type[ROIPooler] = ROIPooler
    transform_class: type = Box2BoxTransform

    def sizes(self, boxes: Tensor) -> Tensor:
        """(..., 2) width and height."""
        return boxes[..., 2:] - boxes[..., :2] + self.extra_size

    def areas(self, boxes: Tensor) -> Tensor:
        return self.sizes(boxes).prod(dim=-1)

    def intersection_areas(self, first: Tensor, second: Tensor) -> Tensor:
        """Elementwise, with broadcasting."""
        return self.sizes(intersections(first, second)).clamp(min=0).prod(dim=-1)

    def iou(self, first: Tensor, second: Tensor) -> Tensor:
        """Elementwise, with broadcasting: `iou(a[:, None], b)` compares all pairs."""
        shared = self.intersection_areas(first, second)
        return shared / (self.areas(first) + self.areas(second) - shared).clamp(min=1e-9)

    def clip(self, boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
        height, width = image_size
        limits = boxes.new_tensor([width, height, width, height]) - self.extra_size
        return torch.minimum(boxes.clamp(min=0), limits)

    def to_continuous(self, boxes: Tensor) -> Tensor:
        """The same regions as detectron2's and torchvision's operators read them."""
        return boxes + boxes.new_tensor([0, 0, self.extra_size, self.extra_size])

    def from_continuous(self, boxes: Tensor) -> Tensor:
        return boxes - boxes.new_tensor([0, 0, self.extra_size, self.extra_size])


def build_box_convention(cfg: CfgNode) -> ContinuousBoxes:
    return BOX_CONVENTION_REGISTRY.get(cfg.MODEL.BOX_CONVENTION)()


def enclosures(first: Tensor, second: Tensor) -> Tensor:
    """The smallest boxes that hold both."""
    top_left = torch.minimum(first[..., :2], second[..., :2])
    return torch.cat([top_left, torch.maximum(first[..., 2:], second[..., 2:])], dim=-1)


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """Reversed where the two are apart."""
    top_left = torch.maximum(first[..., :2], second[..., :2])
    return torch.cat([top_left, torch.minimum(first[..., 2:], second[..., 2:])], dim=-1)
