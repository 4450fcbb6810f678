"""Settings that weights were fitted to, although no shape shows it."""

import logging
from collections.abc import Iterable
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.checkpoint.reading import Checkpoint
from sgg_d2.config.text import parse_yaml
from sgg_d2.errors import InputError, located

logger = logging.getLogger(__name__)

TASK_KEY = "MODEL.RELATION_HEAD.TASK"
_BACKBONE_KEYS = (
    "INPUT.FORMAT",
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.RESNETS.STRIDE_IN_1X1",
)
_DETECTOR_KEYS = (
    "MODEL.BOX_CONVENTION",
    "MODEL.ANCHOR_GENERATOR",
    "MODEL.RPN.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE",
)


def stored_value(checkpoint: Checkpoint, key: str) -> Any:
    """None if the checkpoint has no config, or its config no such key."""
    return checkpoint.metadata and _look_up(_stored_settings(checkpoint), key)


def refuse_changes(cfg: CfgNode, checkpoint: Checkpoint, keys: Iterable[str]) -> None:
    if checkpoint.metadata is None:
        return
    then, now = _stored_settings(checkpoint), parse_yaml(cfg.dump())
    for key in keys:
        stored, configured = _look_up(then, key), _look_up(now, key)
        if stored is not None and stored != configured:
            raise InputError(
                f"{checkpoint.source}: was trained with {key} {stored}, not {configured}"
            )


def check_detector_settings(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    refuse_changes(cfg, checkpoint, _BACKBONE_KEYS + _DETECTOR_KEYS * cfg.MODEL.DETECTOR_ON)


def check_task(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """For a head that is to be used as it is. All tasks have the same keys."""
    trained_for, task = stored_value(checkpoint, TASK_KEY), cfg.MODEL.RELATION_HEAD.TASK
    if not checkpoint.has_relation_head or trained_for in (None, task):
        return
    if trained_for == "predcls":
        raise InputError(
            f"{checkpoint.source}: was trained for predcls, so it cannot label objects for {task}"
        )
    logger.warning("%s was trained for %s, not %s.", checkpoint.source, trained_for, task)


def _stored_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    assert checkpoint.metadata is not None
    with located(checkpoint.source):
        return parse_yaml(checkpoint.metadata.config)


def _look_up(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part) if isinstance(settings, dict) else None
    return settings
