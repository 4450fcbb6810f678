"""The visual feature of each object."""

from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling.roi_heads import FastRCNNConvFCHead
from torch import Tensor, nn

from sgg_d2.modeling.features.pooling import RegionPooler
from sgg_d2.modeling.layers import RowDropout
from sgg_d2.modeling.prepared import use_prepared_layers
from sgg_d2.structures.detections import Detections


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
