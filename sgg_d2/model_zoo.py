"""The shipped configs by name, as in `detectron2.model_zoo`, and what trains each kind of them."""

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
    add_keys: AddKeys
    trainer: type[SceneGraphTrainer]
    evaluate_checkpoint: Callable[[CfgNode], dict[str, Any]]
    format_results: Callable[[Any], str]


def system_for(config_file: str) -> System:
    if has_group(config_file, "TOPIC"):
        from sgg_d2.topic import engine as topic
        from sgg_d2.topic.config import add_topic_config

        return System(
            add_topic_config, topic.TopicTrainer, topic.evaluate_checkpoint, topic.format_results
        )
    return System(add_sgg_config, SceneGraphTrainer, evaluate_checkpoint, format_results)


def list_configs() -> list[str]:
    """Names such as "vg150/motifs_sgdet_X_101_FPN.yaml"."""
    files = (file for file in SHIPPED_CONFIGS.rglob("*.yaml") if not file.name.startswith("Base-"))
    return sorted(file.relative_to(SHIPPED_CONFIGS).as_posix() for file in files)


def get_config_file(name: str) -> str:
    """The path of a shipped config. Its ".yaml" may be left out."""
    path = SHIPPED_CONFIGS / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"
    if not path.is_file():
        raise unknown_name("config", name, list_configs())
    return str(path)


def get_config(name: str, trained: bool = False, *, opts: Sequence[Any] = ()) -> CfgNode:
    if trained:
        raise InputError(f"there are no hosted weights for {name}; see docs/model_zoo.md")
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
    """The model, in training mode, with all of `weights` if given, and otherwise as it starts.

    Args:
        weights: a path, a URL or hf://OWNER/REPOSITORY[/FILE].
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
