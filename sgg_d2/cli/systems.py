"""What `train` runs for each kind of config."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detectron2.config import CfgNode

    from sgg_d2.engine import SceneGraphTrainer


@dataclass(frozen=True)
class System:
    add_keys: Callable[["CfgNode"], None]
    trainer: type["SceneGraphTrainer"]
    evaluate_checkpoint: Callable[["CfgNode"], dict[str, Any]]
    format_results: Callable[[Any], str]


def system_for(config_file: str) -> System:
    from sgg_d2.config.loading import has_group

    return _topic_scene_graphs() if has_group(config_file, "TOPIC") else _scene_graphs()


def _scene_graphs() -> System:
    from sgg_d2.config import add_sgg_config
    from sgg_d2.engine import SceneGraphTrainer, evaluate_checkpoint
    from sgg_d2.evaluation.report import format_results

    return System(add_sgg_config, SceneGraphTrainer, evaluate_checkpoint, format_results)


def _topic_scene_graphs() -> System:
    from sgg_d2.topic.config import add_topic_config
    from sgg_d2.topic.engine import TopicTrainer, evaluate_checkpoint, format_results

    return System(add_topic_config, TopicTrainer, evaluate_checkpoint, format_results)
