"""Scene graphs for single images, and for the frames of a video."""

from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.api.stream import GraphStream

__all__ = ["GraphStream", "SceneGraphPredictor"]
