"""Settings that have changed since a run's checkpoint: each is applied, reported or refused."""

import logging

from detectron2.config import CfgNode

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.agreement import TASK_KEY, check_detector_settings, refuse_changes
from sgg_d2.config.text import flatten, parse_yaml
from sgg_d2.errors import InputError, abridged
from sgg_d2.structures import Vocabulary

logger = logging.getLogger(__name__)

# Saved state would silently overrule these, or no longer fit them.
_FIXED_KEYS = (
    TASK_KEY,
    "MODEL.BACKBONE.FREEZE_AT",
    "MODEL.DEBIAS.TRAINING",
    "SOLVER.OPTIMIZER",
    "SOLVER.MOMENTUM",
    "SOLVER.NESTEROV",
    "SOLVER.BIAS_LR_FACTOR",
    "SOLVER.WEIGHT_DECAY",
    "SOLVER.WEIGHT_DECAY_NORM",
    "SOLVER.WEIGHT_DECAY_BIAS",
    "SOLVER.PLATEAU.METRIC",
    "TOPIC.ADAM_BETAS",
    "TOPIC.ADAM_EPS",
)
_KEYS_OF_THE_START = (
    "MODEL.WEIGHTS",
    "MODEL.DETECTOR_CLASSES",
    "MODEL.TIMM.PRETRAINED",
    "MODEL.DLFE.INITIAL_FREQUENCY",
    "MODEL.RELATION_HEAD.WORD_VECTORS",
    "MODEL.RELATION_HEAD.FREQUENCY_BIAS.OVERLAP_ONLY",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.",
)


def check_resumable(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    trainer = checkpoint.contents.get("trainer")
    if not isinstance(trainer, dict) or "_trainer" not in trainer:
        raise InputError(f"{checkpoint.source}: has no optimiser state to resume from")
    check_detector_settings(cfg, checkpoint)
    refuse_changes(cfg, checkpoint, _FIXED_KEYS)


def check_same_names(checkpoint: Checkpoint, of_data: Vocabulary) -> None:
    """As many other names would fit the weights' shapes, and mean something else."""
    if checkpoint.metadata is None or (stored := checkpoint.metadata.vocabulary) == of_data:
        return
    changed = {*stored.classes, *stored.predicates} ^ {*of_data.classes, *of_data.predicates}
    detail = abridged(map(repr, sorted(changed))) or "their order"
    raise InputError(f"{checkpoint.source}: was trained with other names than the data's: {detail}")


def report_changes(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    if checkpoint.metadata is None:
        return
    then = dict(flatten(parse_yaml(checkpoint.metadata.config)))
    for key, value in flatten(parse_yaml(cfg.dump())):
        if key != "OUTPUT_DIR" and then.get(key, value) != value:
            is_past = key.startswith(_KEYS_OF_THE_START)
            effect = "only the start of a run reads it" if is_past else "that applies from here on"
            logger.warning("%s was %r and is now %r; %s.", key, then[key], value, effect)
