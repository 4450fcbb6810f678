"""A stand-in backbone for models that read no pixels, since detectron2's R-CNN must have one."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor


class NoBackbone(Backbone):
    """Stands in for a backbone. It has no weights, and returns no feature maps."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {}


@BACKBONE_REGISTRY.register()
def build_no_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> NoBackbone:
    """Builds a `NoBackbone`."""
    return NoBackbone()
