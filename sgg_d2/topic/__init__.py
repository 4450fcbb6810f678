"""Topic scene graphs: relations in words, ranked by what the picture is about."""

from typing import TYPE_CHECKING

from sgg_d2.utils.imports import lazy_exports

if TYPE_CHECKING:
    from sgg_d2.topic.api import ImageSearch as ImageSearch
    from sgg_d2.topic.api import PretrainedTopicPredictor as PretrainedTopicPredictor
    from sgg_d2.topic.api import RelationsCaptioner as RelationsCaptioner
    from sgg_d2.topic.api import TopicPredictor as TopicPredictor
    from sgg_d2.topic.api import TripletRanker as TripletRanker
    from sgg_d2.topic.config import add_topic_config as add_topic_config
    from sgg_d2.topic.engine import TopicTrainer as TopicTrainer
    from sgg_d2.topic.picture import draw_topic_graph as draw_topic_graph

__getattr__, __all__ = lazy_exports(
    __name__,
    ImageSearch="api",
    PretrainedTopicPredictor="api",
    RelationsCaptioner="api",
    TopicPredictor="api",
    TripletRanker="api",
    add_topic_config="config",
    TopicTrainer="engine",
    draw_topic_graph="picture",
)
