"""Scene graphs for single images."""

from sgg_d2.api.predictor import SceneGraphPredictor

__all__ = ["SceneGraphPredictor"]
