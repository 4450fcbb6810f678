"""Pools boxes from the feature maps of one image."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import located, unknown_name
from sgg_d2.modeling.boxes import build_box_convention
from sgg_d2.modeling.features.roi_align import gathering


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
