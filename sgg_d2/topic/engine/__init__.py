"""Trains and tests topic models."""

from sgg_d2.topic.engine.datasets import TopicMapper
from sgg_d2.topic.engine.testing import TopicTester, evaluate_checkpoint, format_results
from sgg_d2.topic.engine.trainer import TopicTrainer

__all__ = ["TopicMapper", "TopicTester", "TopicTrainer", "evaluate_checkpoint", "format_results"]
