"""Gives the shipped configs and their models by name, as `detectron2.model_zoo` does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import check_detector_settings, restore_model
from sgg_d2.config import add_sgg_config, load_config
from sgg_d2.config.loading import SHIPPED_CONFIGS, AddKeys, has_group
from sgg_d2.engine import SceneGraphTrainer, evaluate_checkpoint
from sgg_d2.errors import InputError, unknown_name
from sgg_d2.evaluation.report import format_results
from sgg_d2.utils.files import PathLike


@dataclass(frozen=True)
class System:
    """The code that serves one family of models: scene graph models, or topic models.

    Attributes:
        add_keys: adds the family's keys to a config, and registers its models.
        trainer: the class that trains it.
        evaluate_checkpoint: evaluates MODEL.WEIGHTS, and returns the results of each test set.
        format_results: turns the results of one test set into a table.
    """

    add_keys: AddKeys
    trainer: type[SceneGraphTrainer]
    evaluate_checkpoint: Callable[[CfgNode], dict[str, Any]]
    format_results: Callable[[Any], str]


def system_for(config_file: str) -> System:
    """Returns the `System` for a YAML config: that of topic models if it sets a TOPIC key."""
    if has_group(config_file, "TOPIC"):
        from sgg_d2.topic import engine as topic
        from sgg_d2.topic.config import add_topic_config

        return System(
            add_topic_config, topic.TopicTrainer, topic.evaluate_checkpoint, topic.format_results
        )
    return System(add_sgg_config, SceneGraphTrainer, evaluate_checkpoint, format_results)


def list_configs() -> list[str]:
    """Returns the names of the shipped configs, such as "vg150/motifs_sgdet_X_101_FPN.yaml"."""
    files = (file for file in SHIPPED_CONFIGS.rglob("*.yaml") if not file.name.startswith("Base-"))
    return sorted(file.relative_to(SHIPPED_CONFIGS).as_posix() for file in files)


def get_config_file(name: str) -> str:
    """Returns the path of a shipped config. The ".yaml" of its name may be left out."""
    path = SHIPPED_CONFIGS / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not path.is_file():
        raise unknown_name("config", name, list_configs())
    return str(path)


def get_config(name: str, trained: bool = False, *, opts: Sequence[Any] = ()) -> CfgNode:
    """Loads a shipped config.

    Args:
        name: one of `list_configs()`, with or without its ".yaml".
        trained: must be False, since no trained weights are hosted. It mirrors detectron2's.
        opts: KEY VALUE pairs that change the config.
    """
    if trained:
        raise InputError(f"there are no hosted weights for {name}; see docs/published.md")
    file = get_config_file(name)
    return load_config(file, opts, add_keys=system_for(file).add_keys)


def get(
    name: str,
    trained: bool = False,
    device: str | None = None,
    *,
    weights: PathLike | None = None,
    opts: Sequence[Any] = (),
) -> nn.Module:
    """Builds the model of a shipped config, in training mode.

    Args:
        name, trained, opts: as for `get_config`.
        device: where the model is put. The default is a GPU if there is one.
        weights: a path, a URL or hf://OWNER/REPOSITORY[/FILE], which must fit the whole model.
            Without it, the model has its initial weights.
    """
    cfg = get_config(name, trained, opts=[*opts, *(["MODEL.DEVICE", device] if device else [])])
    if weights is None:
        return build_model(cfg)
    checkpoint = Checkpoint.read(weights)
    if "TOPIC" in cfg:
        from sgg_d2.topic.checkpoints import restore_topic_model

        return restore_topic_model(cfg, checkpoint)[1].train()
    check_detector_settings(cfg, checkpoint)
    if checkpoint.metadata is not None:
        cfg.MODEL.ROI_HEADS.NUM_CLASSES = len(checkpoint.metadata.vocabulary.classes)
        cfg.MODEL.RELATION_HEAD.NUM_PREDICATES = len(checkpoint.metadata.vocabulary.predicates)
    cfg.MODEL.WEIGHTS = str(weights)
    return restore_model(cfg, checkpoint).train()
