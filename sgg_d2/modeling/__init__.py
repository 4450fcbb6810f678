"""The networks. Importing this registers them with detectron2."""

from sgg_d2.modeling.backbones import none, timm, tiny
from sgg_d2.modeling.meta_arch import SceneGraphRCNN
from sgg_d2.modeling.predictors import RelationPredictor
from sgg_d2.modeling.relation.head import RelationHead
from sgg_d2.modeling.roi_heads import RelationHeads
from sgg_d2.registry import (
    BOX_CONVENTION_REGISTRY,
    DETECTION_FILTER_REGISTRY,
    RELATION_PREDICTOR_REGISTRY,
)

__all__ = [
    "BOX_CONVENTION_REGISTRY",
    "DETECTION_FILTER_REGISTRY",
    "RELATION_PREDICTOR_REGISTRY",
    "RelationHead",
    "RelationHeads",
    "RelationPredictor",
    "SceneGraphRCNN",
    "none",
    "timm",
    "tiny",
]
