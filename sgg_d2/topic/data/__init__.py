"""Loads data sets with captions, relational sentences and importance."""

from sgg_d2.topic.data.preparation import MentionCounter, prepare
from sgg_d2.topic.data.sources import load_topic_dataset

__all__ = ["MentionCounter", "load_topic_dataset", "prepare"]
