"""Arithmetic on boxes, and encodings of their geometry.

Boxes are (..., 4) tensors of x1, y1, x2, y2, and the size of an image is (height, width).
"""

import torch
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.modeling.poolers import ROIPooler
from torch import Tensor

from sgg_d2.registry import BOX_CONVENTION_REGISTRY
from sgg_d2.structures.instances import constant


@BOX_CONVENTION_REGISTRY.register()
class ContinuousBoxes:
    """Measures boxes by detectron2's convention: corners are points, so a box is x2 - x1 wide.

    Models take everything that depends on the convention from an object of this class, so that
    weights trained under another one need only a subclass.

    Attributes:
        extra_size: what is added to x2 - x1 to give a width.
        pooler_class, transform_class: the `ROIPooler` and the `Box2BoxTransform` for such boxes.
    """

    extra_size = 0
    pooler_class: type[ROIPooler] = ROIPooler
    transform_class: type = Box2BoxTransform

    def sizes(self, boxes: Tensor) -> Tensor:
        """Returns the (..., 2) widths and heights."""
        return boxes[..., 2:] - boxes[..., :2] + self.extra_size

    def areas(self, boxes: Tensor) -> Tensor:
        """Returns the (...) areas."""
        return self.sizes(boxes).prod(dim=-1)

    def intersection_areas(self, first: Tensor, second: Tensor) -> Tensor:
        """Returns the (...) areas that two boxes share, elementwise with broadcasting."""
        return self.sizes(intersections(first, second)).clamp(min=0).prod(dim=-1)

    def iou(self, first: Tensor, second: Tensor) -> Tensor:
        """Returns the IoU elementwise, with broadcasting: `iou(a[:, None], b)` has all pairs."""
        shared = self.intersection_areas(first, second)
        return shared / (self.areas(first) + self.areas(second) - shared).clamp(min=1e-9)

    def clip(self, boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
        """Returns the boxes with their corners moved inside the image."""
        height, width = image_size
        limits = constant([width, height, width, height], boxes) - self.extra_size
        return torch.minimum(boxes.clamp(min=0), limits)

    def to_continuous(self, boxes: Tensor) -> Tensor:
        """Returns the same regions as detectron2's and torchvision's operators take them."""
        return boxes + constant([0, 0, self.extra_size, self.extra_size], boxes)

    def from_continuous(self, boxes: Tensor) -> Tensor:
        """Undoes `to_continuous`."""
        return boxes - constant([0, 0, self.extra_size, self.extra_size], boxes)


def build_box_convention(cfg: CfgNode) -> ContinuousBoxes:
    """Builds the convention that MODEL.BOX_CONVENTION names."""
    return BOX_CONVENTION_REGISTRY.get(cfg.MODEL.BOX_CONVENTION)()


def lexical_order(rows: Tensor) -> Tensor:
    """Gives the (P,) stable order of (P, D) rows, first column first, without waiting for a GPU."""
    order = torch.arange(len(rows), device=rows.device)
    for column in reversed(rows.unbind(dim=1)):
        order = order[column[order].argsort(stable=True)]
    return order


def enclosures(first: Tensor, second: Tensor) -> Tensor:
    """Returns the union boxes: elementwise, the smallest box that holds both."""
    top_left = torch.minimum(first[..., :2], second[..., :2])
    return torch.cat([top_left, torch.maximum(first[..., 2:], second[..., 2:])], dim=-1)


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """Returns the boxes that both cover, with x2 < x1 or y2 < y1 where the two are apart."""
    top_left = torch.maximum(first[..., :2], second[..., :2])
    return torch.cat([top_left, torch.minimum(first[..., 2:], second[..., 2:])], dim=-1)


def overlapping(boxes: Tensor, pairs: Tensor) -> Tensor:
    """Keeps those of (P, 2) pairs of (N, 4) boxes that share some area, or all if none does."""
    shared = intersections(*boxes[pairs].unbind(dim=1))
    overlap = (shared[:, 2:] > shared[:, :2]).all(dim=1)
    return pairs[overlap | ~overlap.any()]


BOX_ENCODING_DIM = 9
PAIR_ENCODING_DIM = 2 * BOX_ENCODING_DIM + 15
OVERLAP_SUMMARY_DIM = 6
PAIR_DESCRIPTION_DIM = 32


def encode_boxes(boxes: Tensor, image_size: tuple[int, int], convention: ContinuousBoxes) -> Tensor:
    """Encodes (N, 4) boxes as (N, 9): size, centre, corners and area, as fractions of the image."""
    height, width = image_size
    sizes = convention.sizes(boxes)
    lengths = torch.cat([sizes, boxes[:, :2] + sizes / 2, boxes], dim=1)
    areas = sizes.prod(dim=1, keepdim=True) / (width * height)
    return torch.cat([lengths / _sides(image_size, boxes).repeat(4), areas], dim=1)


def encode_pairs(
    subjects: Tensor, objects: Tensor, image_size: tuple[int, int], convention: ContinuousBoxes
) -> Tensor:
    """Encodes the geometry of pairs, from their (P, 4) subject and (P, 4) object boxes.

    Returns:
        (P, 33): `encode_boxes` of either box, and their `encode_layouts`.
    """
    boxes = [encode_boxes(ends, image_size, convention) for ends in (subjects, objects)]
    return torch.cat([*boxes, encode_layouts(subjects, objects, convention)], dim=1)


def encode_layouts(subjects: Tensor, objects: Tensor, convention: ContinuousBoxes) -> Tensor:
    """Encodes how (P, 4) subjects lie to their (P, 4) objects, wherever in the image they are.

    Returns:
        (P, 15): 10 offsets relative to their sizes, the log ratios of their widths and heights,
        the share of each that the other covers, and their IoU.
    """
    subject_sizes, object_sizes = (convention.sizes(b).clamp(min=1) for b in (subjects, objects))
    mean_sizes = (subject_sizes + object_sizes) / 2
    shifts = subjects - objects
    center_shifts = (shifts[:, :2] + shifts[:, 2:]) / 2
    overlaps = convention.sizes(intersections(subjects, objects))  # Negative: the gap.
    shared = overlaps.clamp(min=0).prod(dim=1, keepdim=True)
    offsets = [
        shifts / mean_sizes.repeat(1, 2),
        center_shifts / subject_sizes,
        center_shifts / object_sizes,
        overlaps / mean_sizes,
    ]
    parts = [
        torch.cat(offsets, dim=1).asinh(),  # Linear near zero, logarithmic far away.
        (subject_sizes / object_sizes).log(),
        shared / subject_sizes.prod(dim=1, keepdim=True),
        shared / object_sizes.prod(dim=1, keepdim=True),
        convention.iou(subjects, objects)[:, None],
    ]
    return torch.cat(parts, dim=1)


def summarize_overlaps(boxes: Tensor, convention: ContinuousBoxes) -> Tensor:
    """Summarises how each of the (N, 4) boxes of one image overlaps the others, for VCTree.

    As in the published weights a box counts itself, and areas are in units of 1024 x 1024 pixels.

    Returns:
        (N, 6): how many boxes it overlaps, the sums of the shared areas and of the IoUs, the means
        of those two, and its area.
    """
    shared = convention.intersection_areas(boxes[:, None], boxes)
    counts = (shared > 0).sum(dim=1, keepdim=True)
    ious = convention.iou(boxes[:, None], boxes)
    totals = torch.stack([shared.sum(dim=1) / 1024**2, ious.sum(dim=1)], dim=1)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1, keepdim=True) / 1024**2
    return torch.cat([counts, totals, totals / counts.clamp(min=1), areas], dim=1)


def describe_boxes(boxes: Tensor, convention: ContinuousBoxes) -> Tensor:
    """Describes (N, 4) boxes as (N, 8): corners, centre and size."""
    sizes = convention.sizes(boxes)
    return torch.cat([boxes, boxes[:, :2] + sizes / 2, sizes], dim=1)


def describe_pairs(subjects: Tensor, objects: Tensor, convention: ContinuousBoxes) -> Tensor:
    """Describes the geometry of pairs for the causal predictor.

    The union box and the intersection are described after scaling, so with inclusive corners their
    extra "pixel" is a whole image side. The published weights were fitted to that.

    Args:
        subjects, objects: (P, 8) from `describe_boxes`, divided by the image's long side.
        convention: how the sizes of the union box and the intersection are measured.

    Returns:
        (P, 32): the descriptions of subject, object, union box and intersection. The last is zero
        where the boxes are apart.
    """
    first, second = subjects[:, :4], objects[:, :4]
    shared = intersections(first, second)
    meet = (shared[:, 2:] >= shared[:, :2]).all(dim=1, keepdim=True)
    enclosure = describe_boxes(enclosures(first, second), convention)
    intersection = describe_boxes(shared, convention) * meet
    return torch.cat([subjects, objects, enclosure, intersection], dim=1)


def draw_masks(boxes: Tensor, image_size: tuple[int, int], resolution: int) -> Tensor:
    """Draws (N, 4) boxes as (N, resolution, resolution) masks on a grid over the *whole* image."""
    sides = _sides(image_size, boxes).repeat(2)
    # The ratio comes first: floor and ceiling would show any other rounding.
    scaled = boxes * (torch.full_like(sides, resolution) / sides)
    cells = torch.arange(resolution, device=boxes.device)
    covered = (cells >= scaled[:, :2, None].floor()) & (cells <= scaled[:, 2:, None].ceil())
    columns, rows = covered.unbind(dim=1)
    return (rows[:, :, None] & columns[:, None, :]).float()


def _sides(image_size: tuple[int, int], like: Tensor) -> Tensor:
    """Returns the (2,) width and height. In a trace they are tensors, and must stay variable."""
    if like.is_cuda:
        return constant(image_size[::-1], like)
    sides = (x if isinstance(x, Tensor) else torch.tensor(x) for x in reversed(image_size))
    return torch.stack(list(sides)).to(like.device, like.dtype)
