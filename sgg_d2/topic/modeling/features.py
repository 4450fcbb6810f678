"""Computes the visual features of objects and pairs. These layers train with the captioner."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from sgg_d2.layers.boxes import enclosures, intersections
from sgg_d2.layers.pooling import RegionPooler
from sgg_d2.topic.modeling.layers import Memory, kaiming_linear, with_celu, with_relu
from sgg_d2.topic.structures import TopicImage

_GEOMETRY_INPUTS = 6


def pair_geometry(subjects: Tensor, objects: Tensor) -> Tensor:
    """Describes how the two boxes of each pair lie to each other.

    Args:
        subjects, objects: (P, 4) boxes as x1, y1, x2, y2.

    Returns:
        (P, 6) the x and y offsets of the centres, the relative size, the two aspect ratios, and the
        intersection's share of the enclosing box.
    """
    sizes, other_sizes, enclosing = (
        (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
        for boxes in (subjects, objects, enclosures(subjects, objects))
    )
    scale = sizes.prod(dim=1).sqrt()
    shifts = objects - subjects
    shared = intersections(subjects, objects)
    columns = [
        *((shifts[:, :2] + shifts[:, 2:]).T / 2 / scale),
        other_sizes.prod(dim=1).sqrt() / scale,
        sizes[:, 0] / sizes[:, 1],
        other_sizes[:, 0] / other_sizes[:, 1],
        (shared[:, 2:] - shared[:, :2]).clamp(min=0).prod(dim=1) / enclosing.prod(dim=1),
    ]
    return torch.stack(columns, dim=1)


class ObjectBranch(nn.Module):
    """Pools each object's box from the feature maps, and passes it through two linear layers.

    Args:
        pooler: crops boxes from the backbone's feature maps.
        dim: the width of the two layers.
        width: what their output is projected to, or None for no projection.
        dropout: the rate after every layer.
    """

    @configurable
    def __init__(
        self, *, pooler: RegionPooler, dim: int, width: int | None, dropout: float
    ) -> None:
        super().__init__()
        self.pooler = pooler
        self.mlp = _region_mlp(pooler, dim, dropout)
        self.projection = _projection(dim, width, dropout)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], width: int | None
    ) -> dict[str, Any]:
        return {
            "pooler": RegionPooler(cfg, input_shape),
            "dim": cfg.TOPIC.FEATURES.OBJECT_DIM,
            "width": width,
            "dropout": cfg.TOPIC.DROPOUT,
        }

    def forward(self, images: Sequence[TopicImage]) -> Memory:
        """Returns the objects' features, as one set for each image."""
        detections = [image.detections for image in images]
        pooled = torch.cat([self.pooler(x.feature_maps, x.boxes) for x in detections])
        return Memory.from_rows(self.projection(self.mlp(pooled)), list(map(len, images)))


class UnionBranch(nn.Module):
    """Computes a pair's features from the box that encloses it, and from its geometry.

    Only the geometry tells a pair from the reversed one. It is embedded in `geometry_dim`
    dimensions, and the other arguments are those of `ObjectBranch`.
    """

    @configurable
    def __init__(
        self,
        *,
        pooler: RegionPooler,
        dim: int,
        geometry_dim: int,
        width: int | None,
        dropout: float,
    ) -> None:
        super().__init__()
        self.pooler = pooler
        self.mlp = _region_mlp(pooler, dim, dropout)
        self.geometry = kaiming_linear(_GEOMETRY_INPUTS, geometry_dim)
        self.projection = _projection(dim + geometry_dim, width, dropout)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], width: int | None
    ) -> dict[str, Any]:
        sizes = cfg.TOPIC.FEATURES
        dims = {"dim": sizes.UNION_DIM, "geometry_dim": sizes.GEOMETRY_DIM}
        return ObjectBranch.from_config(cfg, input_shape, width) | dims

    def forward(self, images: Sequence[TopicImage], pairs: Sequence[Tensor]) -> Tensor:
        """Returns (P, width) features for the pairs of all images, which have (P_i, 2) each."""
        ends = [image.detections.boxes[rows] for image, rows in zip(images, pairs, strict=True)]
        pooled = [
            self.pooler(image.detections.feature_maps, enclosures(*boxes.unbind(dim=1)))
            for image, boxes in zip(images, ends, strict=True)
        ]
        geometry = self.geometry(pair_geometry(*torch.cat(ends).unbind(dim=1)))
        return self.projection(torch.cat([self.mlp(torch.cat(pooled)), geometry], dim=1))


def _region_mlp(pooler: RegionPooler, dim: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(),
        with_relu(kaiming_linear(pooler.channels * pooler.resolution**2, dim), dropout),
        with_relu(kaiming_linear(dim, dim), dropout),
    )


def _projection(dim: int, width: int | None, dropout: float) -> nn.Module:
    return nn.Identity() if width is None else with_celu(nn.Linear(dim, width), dropout)
