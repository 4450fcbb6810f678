"""A stand-in backbone for models that read no pixels, since detectron2's R-CNN must have one."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor


class NoBackbone(Backbone):
    """Has no weights, and gives no feature maps."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {}


@BACKBONE_REGISTRY.register()
def build_no_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> NoBackbone:
    return NoBackbone()
