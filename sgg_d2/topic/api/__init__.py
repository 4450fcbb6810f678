"""Makes topic scene graphs of single images and of folders."""

from sgg_d2.topic.api.predictor import RelationsCaptioner, TopicFolderRun, TopicPredictor
from sgg_d2.topic.api.pretrained import PretrainedTopicPredictor, PretrainedTopicRun
from sgg_d2.topic.api.search import ImageSearch
from sgg_d2.topic.api.triplets import TripletRanker

__all__ = [
    "ImageSearch",
    "PretrainedTopicPredictor",
    "PretrainedTopicRun",
    "RelationsCaptioner",
    "TopicFolderRun",
    "TopicPredictor",
    "TripletRanker",
]
