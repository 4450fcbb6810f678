"""Computes the visual features of objects, and the union features of pairs.

In shapes there are N objects and P pairs, and a pooled region is R x R.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from fvcore.nn import weight_init
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import (
    BatchNorm,
    RowDropout,
    SpectralConv2d,
    is_inferring,
    use_prepared_layers,
)
from sgg_d2.layers.boxes import (
    PAIR_ENCODING_DIM,
    ContinuousBoxes,
    build_box_convention,
    draw_masks,
    enclosures,
    encode_pairs,
    lexical_order,
)
from sgg_d2.layers.pooling import RegionPooler
from sgg_d2.modeling.predictors import RelationPredictor
from sgg_d2.structures.instances import Detections


class RegionMLP(FastRCNNConvFCHead):
    """Maps (N, channels, R, R) to (N, feature_dim) by the two layers of a Faster R-CNN box head."""

    def __init__(self, channels: int, resolution: int, feature_dim: int) -> None:
        shape = ShapeSpec(channels=channels, height=resolution, width=resolution)
        super().__init__(shape, conv_dims=[], fc_dims=[feature_dim] * 2)
        use_prepared_layers(self)

    def start_from(self, box_head: nn.Module) -> bool:
        """Copies the detector's box head if that has the same layers, and says whether it has."""
        source = box_head.state_dict()
        shapes = {key: value.shape for key, value in self.state_dict().items()}
        fits = shapes == {key: value.shape for key, value in source.items()}
        if fits:
            self.load_state_dict(source)
        return fits


class ObjectFeatures(nn.Module):
    """Pools each object's box from the feature maps, and passes it through a `RegionMLP`.

    Args:
        pooler: pools the boxes.
        feature_dim: the width of the result.
        visual_dropout: the chance that all pooled values of an object are zeroed in training.
        dropout: the rate of the ordinary dropout on the result.
    """

    def __init__(
        self,
        pooler: RegionPooler,
        feature_dim: int,
        visual_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.pooler = pooler
        self.visual_dropout = RowDropout(visual_dropout)
        self.mlp = RegionMLP(pooler.channels, pooler.resolution, feature_dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, images: Sequence[Detections]) -> Tensor:
        """Returns (N, feature_dim) for the objects of all images, one image after another."""
        pooled = torch.cat([self.pooler(image.feature_maps, image.boxes) for image in images])
        return self.dropout(self.mlp(self.visual_dropout(pooled)).float())


# Keeps each temporary small enough for the allocator to reuse its memory.
_PAIRS_PER_BLOCK = 256


class MaskEncoder(nn.Sequential):
    """Encodes (P, 2, S, S) masks of subject and object as (P, channels, R, R), with S = 4R - 1."""

    def __init__(self, hidden_channels: int, channels: int, resolution: int) -> None:
        # Each ReLU comes before its norm, as in the published weights.
        super().__init__(
            nn.Conv2d(2, hidden_channels, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            BatchNorm(hidden_channels, momentum=0.01),
            nn.MaxPool2d(3, stride=2, padding=1),
            SpectralConv2d(hidden_channels, channels, resolution),
            nn.ReLU(inplace=True),
            BatchNorm(channels, momentum=0.01),
        )

    def of_pairs(self, masks: Tensor, pairs: Tensor) -> Tensor:
        """Computes `self(masks[pairs])` faster, for (N, S, S) masks and (P, 2) pairs in inference.

        The first convolution is a sum of one term for each object. The ReLU and the norm after it
        keep or reverse each channel's order, so they can follow the pooling, on fewer pixels.
        """
        layers: list[Any] = list(self)
        first, _, first_norm, pool, second, _, second_norm = layers
        signs = torch.where(first_norm.weight < 0, -1, 1).to(masks.dtype)
        weights = (first.weight * signs[:, None, None, None]).to(masks.dtype).chunk(2, dim=1)
        biases = (first.bias * signs).to(masks.dtype), None
        as_subject, as_object = (
            F.conv2d(masks[:, None], *kernel, stride=2, padding=3).permute(0, 2, 3, 1).contiguous()
            for kernel in zip(weights, biases, strict=True)
        )
        blocks = []
        for block in pairs.split(_PAIRS_PER_BLOCK):
            summed = as_subject.index_select(0, block[:, 0])
            summed += as_object.index_select(0, block[:, 1])
            pooled = pool(summed.permute(0, 3, 1, 2)).mul_(signs[:, None, None])
            blocks.append(second_norm(second(first_norm(pooled.relu_())).relu_()))
        return torch.cat(blocks)


class UnionFeatures(nn.Module):
    """Computes a pair's feature from the region of its union box and the masks of its two boxes.

    Args:
        pooler: pools the union box from every level.
        convention: how the boxes are measured.
        feature_dim: the width of the result.
        channels: the number of channels in which the region and the encoded masks are added.
        mask_channels: the number of hidden channels of the `MaskEncoder`.
        reads_pixels: if False, no region is pooled and the masks are all that it sees.
        pair_geometry: also add an embedding of `encode_pairs`, which the published models lack.
        visual_dropout: the chance that the whole region of a pair is zeroed in training.
        dropout: the rate of the ordinary dropout on the result.
    """

    def __init__(
        self,
        pooler: RegionPooler,
        convention: ContinuousBoxes,
        *,
        feature_dim: int,
        channels: int,
        mask_channels: int,
        reads_pixels: bool = True,
        pair_geometry: bool = False,
        visual_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.pooler = pooler
        self.convention = convention
        self.reads_pixels = reads_pixels
        if reads_pixels:
            stacked = pooler.stacked_channels
            self.reduce_channels = SpectralConv2d(stacked, channels, pooler.resolution)
            weight_init.c2_msra_fill(self.reduce_channels)
        self.visual_dropout = RowDropout(visual_dropout)
        self.mask_resolution = 4 * pooler.resolution - 1  # Two strides of 2 make it the pooler's.
        self.mask_encoder = MaskEncoder(mask_channels, channels, pooler.resolution)
        self.mlp = RegionMLP(channels, pooler.resolution, feature_dim)
        self.geometry_encoder = _geometry_encoder(feature_dim) if pair_geometry else None
        self.dropout = nn.Dropout(dropout)

    def forward(self, images: Sequence[Detections], pairs: Sequence[Tensor]) -> Tensor:
        """Returns (P, feature_dim) for the (P_i, 2) pairs of each image, one after another."""
        by_image = list(zip(images, pairs, strict=True))
        if self.reads_pixels:
            maps = self.visual_dropout(self._visual_maps(by_image))
            maps = maps.add_(self._mask_maps(by_image, maps.dtype))
        else:
            maps = self._mask_maps(by_image, next(iter(images[0].feature_maps.values())).dtype)
        features = self.mlp(maps).float()
        if self.geometry_encoder is not None:
            geometry = torch.cat([self._geometry(*image_pairs) for image_pairs in by_image])
            features = features + self.geometry_encoder(geometry)
        return self.dropout(features)

    def _visual_maps(self, by_image: list[tuple[Detections, Tensor]]) -> Tensor:
        """Returns the (P, channels, R, R) union regions. Each distinct box is computed once."""
        distinct, rows = _distinct_by_image(by_image)
        pooled = [
            self.pooler.pool_levels(image.feature_maps, boxes)
            for (image, _), boxes in zip(by_image, distinct, strict=True)
        ]
        reduced = self.reduce_channels(*map(cat, zip(*pooled, strict=True))).relu_()
        # Rows of channels-last maps are copied fastest in the order that they have in memory.
        return reduced.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)

    def _mask_maps(self, by_image: list[tuple[Detections, Tensor]], dtype: torch.dtype) -> Tensor:
        """Returns the (P, channels, R, R) encoded masks."""
        drawn = [
            (draw_masks(image.boxes, image.image_size, self.mask_resolution), pairs)
            for image, pairs in by_image
        ]
        if is_inferring(self):
            return cat([self.mask_encoder.of_pairs(mask.to(dtype), pairs) for mask, pairs in drawn])
        masks = torch.cat([masks[pairs] for masks, pairs in drawn])
        return self.mask_encoder(masks.contiguous(memory_format=torch.channels_last))

    def _geometry(self, image: Detections, pairs: Tensor) -> Tensor:
        subjects, objects = image.boxes[pairs].unbind(dim=1)
        return encode_pairs(subjects, objects, image.image_size, self.convention)


def build_visual_features(
    cfg: CfgNode, input_shape: Mapping[str, ShapeSpec], predictor: RelationPredictor
) -> tuple[ObjectFeatures | None, UnionFeatures | None]:
    """Builds the features of objects and of pairs, or None for what the predictor does not read."""
    if not predictor.reads_pixels:
        return None, None
    head, pooler = cfg.MODEL.RELATION_HEAD, RegionPooler(cfg, input_shape)
    dropouts = {"visual_dropout": head.VISUAL_DROPOUT, "dropout": head.FEATURE_DROPOUT}
    object_features = ObjectFeatures(pooler, head.FEATURE_DIM, **dropouts)
    if not predictor.reads_unions:
        return object_features, None
    return object_features, UnionFeatures(
        pooler,
        build_box_convention(cfg),
        feature_dim=predictor.union_dim or head.FEATURE_DIM,
        channels=head.UNION_CHANNELS,
        mask_channels=head.MASK_CHANNELS,
        reads_pixels=predictor.reads_union_pixels,
        pair_geometry=head.PAIR_GEOMETRY,
        **dropouts,
    )


def distinct_enclosures(boxes: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the (U, 4) distinct union boxes of (P, 2) pairs, and each pair's (P,) row in them."""
    return enclosures(*boxes[pairs].unbind(dim=1)).unique(dim=0, return_inverse=True)


def _distinct_by_image(by_image: list[tuple[Detections, Tensor]]) -> tuple[list[Tensor], Tensor]:
    """Returns each image's `distinct_enclosures`, and each pair's (P,) row among all of those."""
    if by_image[0][0].boxes.is_cpu:
        found = [distinct_enclosures(image.boxes, pairs) for image, pairs in by_image]
        starts = accumulate((len(boxes) for boxes, _ in found), initial=0)
        rows = [of_pairs + start for (_, of_pairs), start in zip(found, starts, strict=False)]
        return [boxes for boxes, _ in found], cat(rows)
    # On a GPU, one wait for all images: sort by image and corners, and count where those change.
    unions = (enclosures(*image.boxes[pairs].unbind(dim=1)) for image, pairs in by_image)
    regions = cat([F.pad(boxes, (1, 0), value=index) for index, boxes in enumerate(unions)])
    order = lexical_order(regions)
    regions = regions[order]
    is_new = F.pad((regions[1:] != regions[:-1]).any(dim=1), (1, 0), value=True)[: len(regions)]
    places = is_new.cumsum(0) - 1
    counts = places.new_zeros(len(by_image)).index_add_(0, regions[:, 0].long(), is_new.long())
    sizes = counts.tolist()
    boxes = regions.new_empty(sum(sizes), 4).index_copy_(0, places, regions[:, 1:])
    return list(boxes.split(sizes)), torch.empty_like(places).index_copy_(0, order, places)


def _geometry_encoder(feature_dim: int) -> nn.Module:
    return nn.Sequential(
        BatchNorm(PAIR_ENCODING_DIM),
        nn.Linear(PAIR_ENCODING_DIM, feature_dim),
        nn.ReLU(inplace=True),
        nn.Linear(feature_dim, feature_dim),
        nn.ReLU(),
    )
