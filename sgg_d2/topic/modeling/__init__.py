"""The networks of the topic models. Importing this package registers them with detectron2."""

from sgg_d2.topic.modeling.captioners import CAPTIONER_REGISTRY, Captioner
from sgg_d2.topic.modeling.graph_head import TopicGraphHead
from sgg_d2.topic.modeling.head import TOPIC_HEAD_REGISTRY, TopicHead
from sgg_d2.topic.modeling.meta_arch import TopicRCNN, TopicROIHeads
from sgg_d2.topic.modeling.scan import SCAN
from sgg_d2.topic.modeling.top_relations import TopRelationsCaptioner

__all__ = [
    "CAPTIONER_REGISTRY",
    "SCAN",
    "TOPIC_HEAD_REGISTRY",
    "Captioner",
    "TopRelationsCaptioner",
    "TopicGraphHead",
    "TopicHead",
    "TopicRCNN",
    "TopicROIHeads",
]
