"""Value types. Only `CallOptions`, `Detections` and `Relations` need torch."""

from typing import TYPE_CHECKING

from sgg_d2.structures.scene_graph import GraphObject, GraphRelation, SceneGraph
from sgg_d2.structures.task import Task
from sgg_d2.structures.vocabulary import Vocabulary
from sgg_d2.utils.imports import lazy_exports

if TYPE_CHECKING:
    from sgg_d2.structures.instances import CallOptions, Detections, Relations

__getattr__, _ = lazy_exports(
    __name__, CallOptions="instances", Detections="instances", Relations="instances"
)
__all__ = [
    "CallOptions",
    "Detections",
    "GraphObject",
    "GraphRelation",
    "Relations",
    "SceneGraph",
    "Task",
    "Vocabulary",
]
