"""A backbone small enough to train from scratch on a CPU in a minute."""

from collections.abc import Sequence
from itertools import pairwise

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn


class TinyBackbone(Backbone):
    """Applies plain convolutions in stages "res1", "res2", ..., each of which halves the size.

    Args:
        in_channels: the number of channels of the images.
        channels: the number of channels of each stage.
    """

    def __init__(self, in_channels: int, channels: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleDict()
        for depth, (narrow, wide) in enumerate(pairwise([in_channels, *channels]), start=1):
            # Later stages get more layers, since a layer is cheapest where the map is small.
            layers = [_layer(narrow, wide, 2), *(_layer(wide, wide, 1) for _ in range(depth - 1))]
            self.stages[f"res{depth}"] = nn.Sequential(*layers)
        self._out_features = list(self.stages)
        self._out_feature_channels = dict(zip(self.stages, channels, strict=True))
        self._out_feature_strides = {name: 2**i for i, name in enumerate(self.stages, start=1)}

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Returns a (B, C_i, H / 2^i, W / 2^i) map for each stage i, for (B, C, H, W) images."""
        maps = {}
        for name, stage in self.stages.items():
            images = maps[name] = stage(images)
        return maps


def _layer(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


@BACKBONE_REGISTRY.register()
def build_tiny_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Builds a `TinyBackbone` with MODEL.TINY_BACKBONE.CHANNELS."""
    return TinyBackbone(input_shape.channels, cfg.MODEL.TINY_BACKBONE.CHANNELS)
