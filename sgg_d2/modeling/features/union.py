"""The feature of a pair: what its enclosing box shows, and where its two boxes are."""

from collections.abc import Sequence

import torch
from fvcore.nn import weight_init
from torch import Tensor, nn

from sgg_d2.modeling.boxes import ContinuousBoxes, enclosures
from sgg_d2.modeling.features.geometry import PAIR_ENCODING_DIM, draw_masks, encode_pairs
from sgg_d2.modeling.features.masks import MaskEncoder
from sgg_d2.modeling.features.objects import RegionMLP
from sgg_d2.modeling.features.pooling import RegionPooler
from sgg_d2.modeling.features.spectral import SpectralConv2d
from sgg_d2.modeling.layers import BatchNorm, RowDropout
from sgg_d2.modeling.prepared import is_inferring
from sgg_d2.structures.detections import Detections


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
