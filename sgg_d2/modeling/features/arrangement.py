"""Describes how the labelled boxes of an image are arranged, as the inputs of `LayoutNet`.

Positions are measured in the *frame*, the box around all objects of the image, so the image's size
need not be known. The constants only bring each input near a mean of 0 and a spread of 1.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from sgg_d2.layers.boxes import enclosures, intersections
from sgg_d2.structures.instances import constant

OBJECT_INPUTS = 9
PAIR_INPUTS = 27

# How much likelier than a far box a near one is taken to be an object's partner.
_SHARPNESS = 3.0
_PARTNERS_AT_ONCE = 2**17  # Bounds the memory that a batch of crowded images takes.


class Arrangement:
    """The N objects of several images, one image after another.

    An object's *rivals* for a partner are the other objects of its image. Of two shirts, the one
    that lies closer to a man is likelier to be his, and that cannot be told from one pair alone.

    Args:
        boxes: (N, 4) corners in pixels.
        labels: (N,) classes.
        counts: how many of the objects each image has.

    Attributes:
        object_inputs: (N, OBJECT_INPUTS) a box's corners, size and shape, and how many objects of
            its label, and of any, the image has.
    """

    def __init__(self, boxes: Tensor, labels: Tensor, counts: Sequence[int]) -> None:
        self._boxes = boxes = boxes.float()
        per_image = constant(counts, labels)
        images = torch.repeat_interleave(per_image, output_size=len(boxes))
        corners = _frames(boxes, images, len(counts))[images]
        self._frame_sizes = corners[:, 2:] - corners[:, :2] + 1

        # Every object is listed with each object of its image, itself included.
        num_partners = per_image[images]
        first_rows = (per_image.cumsum(0) - per_image)[images]
        self._offsets = num_partners.cumsum(0) - num_partners - first_rows
        all_rows = torch.arange(len(boxes), device=boxes.device)
        chunks = all_rows.split(max(_PARTNERS_AT_ONCE // max([1, *counts]), 1))
        ranked = [self._rank_partners(x, num_partners[x], first_rows[x], labels) for x in chunks]
        self._shares, num_alike = map(torch.cat, zip(*ranked, strict=True))

        within = (boxes - corners[:, :2].repeat(1, 2)) / self._frame_sizes.repeat(1, 2)
        sizes = _sizes(boxes)
        columns = [
            4 * within - 2,
            (sizes / self._frame_sizes).log() + 1.5,
            (sizes[:, :1] / sizes[:, 1:]).log(),
            num_alike.log()[:, None],
            num_partners.log()[:, None] - 2,
        ]
        self.object_inputs = torch.cat(columns, dim=1)

    def pair_inputs(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Describes the pairs of (P,) rows as (P, PAIR_INPUTS): their layout, and their rivals."""
        first, second = self._boxes[subjects], self._boxes[objects]
        first_size, second_size = _sizes(first), _sizes(second)
        smaller, extent = first_size.minimum(second_size), _sizes(enclosures(first, second))
        shift, offset = first - second, _offsets(first, second)
        overlap, covered, iou = _overlaps(first, second)
        columns = [
            (2 * offset / first_size).asinh(),
            (2 * offset / second_size).asinh(),
            1.4 * offset / (offset.norm(dim=1, keepdim=True) + 1e-3),
            3 * shift / extent.repeat(1, 2),
            3 * overlap / extent,
            (first_size / second_size).log(),
            6 * iou - 0.5,
            3 * covered - 1,
            2 * (iou > 0) - 1,
            (self._distances(subjects, offset) + 0.01).log() + 1.3,
            # Small shifts tell "on" from "in", however large the other box is.
            (4 * shift[:, 1::2] / smaller[:, 1:]).asinh() / 2,
            (4 * overlap / smaller).asinh() / 2,
            self._shares[self._offsets[subjects] + objects],
            self._shares[self._offsets[objects] + subjects],
        ]
        return torch.cat(columns, dim=1)

    def _rank_partners(
        self, chunk: Tensor, num_partners: Tensor, first_rows: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Divides each object's affinity among its partners, of which all have Q together.

        Args:
            chunk: (R,) rows of objects.
            num_partners, first_rows: (R,) how many objects their images have, and from which row.
            labels: (N,) of all objects.

        Returns:
            (Q, 2) the logarithm of a partner's share among those of its label, and among all; and
            (R,) how many objects of the image have an object's label.
        """
        owners = torch.repeat_interleave(num_partners)
        offsets = num_partners.cumsum(0) - num_partners - first_rows
        rows = chunk[owners]
        partners = torch.arange(len(owners), device=owners.device) - offsets[owners]
        first, second = self._boxes[rows], self._boxes[partners]
        _, covered, iou = _overlaps(first, second)
        distances = self._distances(rows, _offsets(first, second))
        affinities = covered.amax(dim=1) + (iou - distances)[:, 0]
        weights = (_SHARPNESS * affinities).exp() * (rows != partners)
        _, groups, sizes = (labels[partners] * len(labels) + rows).unique(
            return_inverse=True, return_counts=True
        )
        totals = [torch.zeros_like(weights).index_add_(0, x, weights)[x] for x in (groups, owners)]
        shares = weights[:, None] / (torch.stack(totals, dim=1) + 1e-9)
        itself = offsets + chunk
        return (shares + 1e-3).log() / 2 + constant([0, 1], shares), sizes[groups[itself]]

    def _distances(self, rows: Tensor, offsets: Tensor) -> Tensor:
        """Gives the (P, 1) lengths of (P, 2) offsets, over the mean side of their rows' frames."""
        sides = self._frame_sizes[rows].prod(dim=1, keepdim=True).sqrt()
        return offsets.norm(dim=1, keepdim=True) / sides


def _frames(boxes: Tensor, images: Tensor, num_images: int) -> Tensor:
    """Gives the (B, 4) box around all objects of each image, for the (N,) images of the boxes."""
    signs = constant([-1, -1, 1, 1], boxes)
    farthest = boxes.new_zeros(num_images, 4).scatter_reduce(
        0, images[:, None].expand(-1, 4), boxes * signs, "amax", include_self=False
    )
    return farthest * signs


def _sizes(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)


def _offsets(first: Tensor, second: Tensor) -> Tensor:
    """Gives (P, 2) from the centre of each second box to that of the first."""
    shift = first - second
    return (shift[:, :2] + shift[:, 2:]) / 2


def _overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Measures how (P, 4) boxes meet.

    Returns:
        (P, 2) the width and height that they share, which is negative for a gap; (P, 2) the share
        of either box that the other covers; and (P, 1) their IoU.
    """
    shared = intersections(first, second)
    sides = shared[:, 2:] - shared[:, :2]
    area = sides.clamp(min=0).prod(dim=1, keepdim=True)
    areas = torch.stack([_sizes(first).prod(dim=1), _sizes(second).prod(dim=1)], dim=1)
    return sides, area / areas, area / (areas.sum(dim=1, keepdim=True) - area)
