"""Runs trained topic models on single images and on folders."""

from sgg_d2.topic.api.predictor import RelationsCaptioner, TopicFolderRun, TopicPredictor
from sgg_d2.topic.api.search import ImageSearch
from sgg_d2.topic.api.triplets import TripletRanker

__all__ = ["ImageSearch", "RelationsCaptioner", "TopicFolderRun", "TopicPredictor", "TripletRanker"]
