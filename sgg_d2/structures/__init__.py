"""Value types. Only `Relations` and `Detections` need torch."""

from typing import TYPE_CHECKING

from sgg_d2.structures.scene_graph import GraphObject, GraphRelation, SceneGraph
from sgg_d2.structures.task import Task
from sgg_d2.structures.vocabulary import Vocabulary
from sgg_d2.utils.imports import lazy_exports

if TYPE_CHECKING:
    from sgg_d2.structures.instances import Detections, Relations

__getattr__, _ = lazy_exports(__name__, Detections="instances", Relations="instances")
__all__ = [
    "Detections",
    "GraphObject",
    "GraphRelation",
    "Relations",
    "SceneGraph",
    "Task",
    "Vocabulary",
]
