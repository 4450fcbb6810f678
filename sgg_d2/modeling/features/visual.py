"""The visual features of objects, and the union features of pairs."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.layers import ShapeSpec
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
    draw_masks,
    enclosures,
    encode_pairs,
)
from sgg_d2.layers.pooling import RegionPooler
from sgg_d2.structures.instances import Detections


class RegionMLP(FastRCNNConvFCHead):
    """(N, channels, R, R) to (N, feature_dim), in the shape of a Faster R-CNN's box head."""

    def __init__(self, channels: int, resolution: int, feature_dim: int) -> None:
        shape = ShapeSpec(channels=channels, height=resolution, width=resolution)
        super().__init__(shape, conv_dims=[], fc_dims=[feature_dim] * 2)
        use_prepared_layers(self)

    def start_from(self, box_head: nn.Module) -> bool:
        """Copies the detector's box head if that has the same layers, and says whether it has."""
        source = box_head.state_dict()
        own_shapes = {key: value.shape for key, value in self.state_dict().items()}
        fits = own_shapes == {key: value.shape for key, value in source.items()}
        if fits:
            self.load_state_dict(source)
        return fits


class ObjectFeatures(nn.Module):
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
        """(N, feature_dim) for the objects of all images."""
        pooled = torch.cat([self.pooler(image.feature_maps, image.boxes) for image in images])
        return self.dropout(self.mlp(self.visual_dropout(pooled)).float())


# Keeps each temporary small enough for the allocator to reuse its memory.
_PAIRS_PER_BLOCK = 256


class MaskEncoder(nn.Sequential):
    """(P, 2, S, S) masks of subject and object to (P, channels, R, R), where S = 4R - 1."""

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
        """For inference: the same for (N, S, S) masks of objects and (P, 2) pairs of them.

        The first convolution is a sum of one term for each object. The ReLU and the norm after it
        keep or reverse each channel's order, so they can follow the pooling, on fewer pixels.
        """
        layers: list[Any] = list(self)
        first, _, first_norm, pool, second, _, second_norm = layers
        signs = torch.where(first_norm.weight < 0, -1, 1).to(masks.dtype)
        weights = (first.weight * signs[:, None, None, None]).to(masks.dtype).chunk(2, dim=1)
        biases = (first.bias * signs).to(masks.dtype), None
        as_subject, as_object = (
            F.conv2d(masks[:, None], *own, stride=2, padding=3).permute(0, 2, 3, 1).contiguous()
            for own in zip(weights, biases, strict=True)
        )
        blocks = []
        for block in pairs.split(_PAIRS_PER_BLOCK):
            summed = as_subject.index_select(0, block[:, 0])
            summed += as_object.index_select(0, block[:, 1])
            pooled = pool(summed.permute(0, 3, 1, 2)).mul_(signs[:, None, None])
            blocks.append(second_norm(second(first_norm(pooled.relu_())).relu_()))
        return torch.cat(blocks)


class UnionFeatures(nn.Module):
    def __init__(
        self,
        pooler: RegionPooler,
        convention: ContinuousBoxes,
        *,
        feature_dim: int,
        channels: int,
        mask_channels: int,
        pair_geometry: bool = False,
        visual_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.pooler = pooler
        self.convention = convention
        self.reduce_channels = SpectralConv2d(pooler.stacked_channels, channels, pooler.resolution)
        weight_init.c2_msra_fill(self.reduce_channels)
        self.visual_dropout = RowDropout(visual_dropout)
        self.mask_resolution = 4 * pooler.resolution - 1  # Two strides of 2 make it the pooler's.
        self.mask_encoder = MaskEncoder(mask_channels, channels, pooler.resolution)
        self.mlp = RegionMLP(channels, pooler.resolution, feature_dim)
        self.geometry_encoder = _geometry_encoder(feature_dim) if pair_geometry else None
        self.dropout = nn.Dropout(dropout)

    def forward(self, images: Sequence[Detections], pairs: Sequence[Tensor]) -> Tensor:
        """(P, feature_dim) for the (P_i, 2) pairs of each image, one image after another."""
        by_image = list(zip(images, pairs, strict=True))
        maps = self.visual_dropout(self._visual_maps(by_image))
        features = self.mlp(maps.add_(self._mask_maps(by_image, maps.dtype))).float()
        if self.geometry_encoder is not None:
            geometry = torch.cat([self._geometry(*each) for each in by_image])
            features = features + self.geometry_encoder(geometry)
        return self.dropout(features)

    def _visual_maps(self, by_image: Sequence[tuple[Detections, Tensor]]) -> Tensor:
        """(P, channels, R, R), computed once for all pairs that have the same enclosing box."""
        pooled, rows, offset = [], [], 0
        for image, pairs in by_image:
            boxes, box_of_pair = distinct_enclosures(image.boxes, pairs)
            pooled.append(self.pooler.pool_levels(image.feature_maps, boxes))
            rows.append(box_of_pair + offset)
            offset += len(boxes)
        reduced = self.reduce_channels(*map(_joined, zip(*pooled, strict=True))).relu_()
        # Rows of channels-last maps are copied fastest in the order that they have in memory.
        return reduced.permute(0, 2, 3, 1).index_select(0, _joined(rows)).permute(0, 3, 1, 2)

    def _mask_maps(
        self, by_image: Sequence[tuple[Detections, Tensor]], dtype: torch.dtype
    ) -> Tensor:
        """(P, channels, R, R)."""
        drawn = [
            (draw_masks(image.boxes, image.image_size, self.mask_resolution), pairs)
            for image, pairs in by_image
        ]
        if is_inferring(self):
            return _joined([self.mask_encoder.of_pairs(x.to(dtype), pairs) for x, pairs in drawn])
        masks = torch.cat([masks[pairs] for masks, pairs in drawn])
        return self.mask_encoder(masks.contiguous(memory_format=torch.channels_last))

    def _geometry(self, image: Detections, pairs: Tensor) -> Tensor:
        subjects, objects = image.boxes[pairs].unbind(dim=1)
        return encode_pairs(subjects, objects, image.image_size, self.convention)


def distinct_enclosures(boxes: Tensor, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """The (U, 4) distinct boxes that enclose (P, 2) pairs, and (P,) which one each pair has."""
    return enclosures(*boxes[pairs].unbind(dim=1)).unique(dim=0, return_inverse=True)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, which would copy even a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _geometry_encoder(feature_dim: int) -> nn.Module:
    return nn.Sequential(
        BatchNorm(PAIR_ENCODING_DIM),
        nn.Linear(PAIR_ENCODING_DIM, feature_dim),
        nn.ReLU(inplace=True),
        nn.Linear(feature_dim, feature_dim),
        nn.ReLU(),
    )
