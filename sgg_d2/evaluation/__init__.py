"""Computes scene graph metrics. Only `SceneGraphEvaluator` needs torch and detectron2."""

from typing import TYPE_CHECKING

from sgg_d2.evaluation.detection import DetectionAP
from sgg_d2.evaluation.recall import SceneGraphRecall
from sgg_d2.structures.relation_nms import RelationNMS
from sgg_d2.utils.imports import lazy_exports

if TYPE_CHECKING:
    from sgg_d2.evaluation.evaluator import SceneGraphEvaluator
    from sgg_d2.evaluation.vrd import VRDBenchmark

__getattr__, _ = lazy_exports(__name__, SceneGraphEvaluator="evaluator", VRDBenchmark="vrd")
__all__ = ["DetectionAP", "RelationNMS", "SceneGraphEvaluator", "SceneGraphRecall", "VRDBenchmark"]
