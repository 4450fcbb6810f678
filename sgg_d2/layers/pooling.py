"""Pools boxes from the feature maps of one image."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ROIAlign, ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import located, unknown_name
from sgg_d2.layers.boxes import build_box_convention


class GatheringROIAlign(ROIAlign):
    """Gives what `ROIAlign` gives, in channels-last memory. Maps should be in that layout too."""

    def forward(self, maps: Tensor, regions: Tensor) -> Tensor:
        """(B, C, H, W) and (N, 5) rows of image and box, to (N, C, R, R)."""
        can_gather = self.sampling_ratio > 0 and not torch.jit.is_tracing()
        if not can_gather or maps.device.type != "cpu" or maps.requires_grad:
            return super().forward(maps.float(), regions.float()).to(maps.dtype)
        _, channels, height, width = maps.shape
        num_rows, num_columns = self.output_size
        corners = regions[:, 1:].float() * self.spatial_scale - 0.5 * self.aligned
        rows, row_weights = self._taps(corners[:, 1], corners[:, 3], num_rows, height)
        columns, column_weights = self._taps(corners[:, 0], corners[:, 2], num_columns, width)
        rows = rows + regions[:, 0, None, None].long() * height

        # Each bin is a weighted sum of pixels, and each pixel a contiguous row of the table.
        pixels = rows[:, :, None, :, None] * width + columns[:, None, :, None, :]
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        bins = F.embedding_bag(
            pixels.flatten(0, 2).flatten(1),
            maps.permute(0, 2, 3, 1).reshape(-1, channels).contiguous(),
            per_sample_weights=weights.flatten(0, 2).flatten(1).to(maps.dtype),
            mode="sum",
        )
        return bins.view(len(regions), num_rows, num_columns, channels).permute(0, 3, 1, 2)

    def _taps(
        self, starts: Tensor, ends: Tensor, num_bins: int, size: int
    ) -> tuple[Tensor, Tensor]:
        """Along one axis: (N, bins, 2 * ratio) the pixels that each bin reads, and how much."""
        ratio = self.sampling_ratio
        lengths = ends - starts if self.aligned else (ends - starts).clamp(min=1)
        steps = (torch.arange(num_bins * ratio).view(num_bins, ratio) + 0.5) / ratio
        points = starts[:, None, None] + steps * (lengths / num_bins)[:, None, None]
        weights = ((points >= -1) & (points <= size)) / ratio
        points = points.nan_to_num().clamp(0, size - 1)
        low = points.floor()
        beyond = points - low
        pixels = torch.cat([low, (low + 1).clamp(max=size - 1)], dim=2).long()
        return pixels, torch.cat([weights * (1 - beyond), weights * beyond], dim=2)


def gathering(pooler: ROIPooler) -> ROIPooler:
    """The same pooler, changed to use `GatheringROIAlign` wherever it used `ROIAlign`."""
    pooler.level_poolers = nn.ModuleList(
        GatheringROIAlign(x.output_size, x.spatial_scale, x.sampling_ratio, x.aligned)
        if isinstance(x, ROIAlign)
        else x
        for x in pooler.level_poolers
    )
    return pooler


class RegionPooler(nn.Module):
    @configurable
    def __init__(self, *, channels: Mapping[str, int], pooler: ROIPooler) -> None:
        """`channels` has the width of each level of `pooler`, under its feature map's name."""
        super().__init__()
        self.in_features = list(channels)
        self.pooler = gathering(pooler)
        self.resolution = pooler.output_size[0]
        self.stacked_channels = sum(channels.values())
        # The raw stages of a backbone are not interchangeable, as the levels of an FPN are.
        self._is_pyramid = len(set(channels.values())) == 1
        self.channels = max(channels.values()) if self._is_pyramid else self.stacked_channels

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: Mapping[str, ShapeSpec]) -> dict[str, Any]:
        names = cfg.MODEL.RELATION_HEAD.IN_FEATURES or cfg.MODEL.ROI_HEADS.IN_FEATURES
        for name in names:
            if name not in input_shape:
                with located("MODEL.RELATION_HEAD.IN_FEATURES"):
                    raise unknown_name("backbone output", name, input_shape)
        pooler = build_box_convention(cfg).pooler_class(
            output_size=cfg.MODEL.RELATION_HEAD.POOLER_RESOLUTION,
            scales=[1 / input_shape[name].stride for name in names],
            sampling_ratio=cfg.MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO,
            pooler_type=cfg.MODEL.ROI_BOX_HEAD.POOLER_TYPE,
        )
        return {"channels": {name: input_shape[name].channels for name in names}, "pooler": pooler}

    def forward(self, maps: Mapping[str, Tensor], boxes: Tensor) -> Tensor:
        """(N, 4) to (N, channels, R, R): from the level that suits each box's size, in an FPN."""
        if not self._is_pyramid:
            return torch.cat(self.pool_levels(maps, boxes), dim=1)
        return self.pooler([maps[name] for name in self.in_features], [Boxes(boxes)])

    def pool_levels(self, maps: Mapping[str, Tensor], boxes: Tensor) -> list[Tensor]:
        """(N, 4) to (N, C_l, R, R) from each level l."""
        regions = F.pad(boxes, (1, 0))  # All in image 0.
        levels = zip(self.in_features, self.pooler.level_poolers, strict=True)
        return [pool(maps[name], regions) for name, pool in levels]
