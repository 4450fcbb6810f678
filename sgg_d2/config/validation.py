"""Refuses settings that would otherwise fail deep inside a run, or not fail at all."""

from collections.abc import Callable
from numbers import Real
from operator import attrgetter
from typing import Any

import torch
from detectron2 import modeling
from detectron2.config import CfgNode

from sgg_d2 import registry
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.precision import PRECISIONS
from sgg_d2.structures import Task

MAX_STRENGTH = 3  # Far past any use, and short of where scores overflow.

# For each range of numbers, the keys that must lie in it, under the group that holds them.
_POSITIVE = {
    "SOLVER": "IMS_PER_BATCH ACCUMULATION_STEPS MAX_ITER BASE_LR CHECKPOINT_PERIOD",
    "SOLVER.PLATEAU": "PATIENCE",
    "TEST": "FAST_PAIRS",
    "PREDICT": "MAX_BOXES",
    "MODEL": "DLFE.INITIAL_FREQUENCY DEBIAS.DISTILLATION.TEMPERATURE",
    "MODEL.RELATION_HEAD": "POOLER_RESOLUTION FEATURE_DIM UNION_CHANNELS MASK_CHANNELS "
    "EMBEDDING_DIM HIDDEN_DIM TREE_INPUT_DIM PAIRS_PER_IMAGE PAIRS_PER_RELATION PAIRS_PER_CHUNK",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR": "NETWORKS EMBEDDING_DIM HIDDEN_DIM STEPS",
}
_NOT_NEGATIVE = {
    "MODEL": "OPEN_PRIOR.REGULARIZATION RELATION_HEAD.LAYOUT_PRIOR.WEIGHT_DECAY",
    "MODEL.DEBIAS": "PRIOR_WEIGHT FOCAL.GAMMA DISTILLATION.WEIGHT",
}
_FRACTIONS = {
    "MODEL": "DEBIAS.FOCAL.ALPHA DLFE.MOMENTUM",
    "MODEL.RELATION_HEAD": "POSITIVE_FRACTION LATE_NMS_THRESH DECODER_DROPOUT VISUAL_DROPOUT "
    "FEATURE_DROPOUT",
}


def validate_config(cfg: CfgNode) -> None:
    """Raises an `InputError` that names the key, for a number out of range or an unknown name."""
    _check_range(cfg, _POSITIVE, "positive", lambda value: value > 0)
    _check_range(cfg, _NOT_NEGATIVE, "0 or more", lambda value: value >= 0)
    check_strength(cfg.MODEL.RELATION_HEAD.STRENGTH)
    _check_range(cfg, _FRACTIONS, "between 0 and 1", lambda value: 0 <= value <= 1)
    check_choices(cfg, _choices())
    with located("MODEL.RELATION_HEAD.TASK"):
        Task(cfg.MODEL.RELATION_HEAD.TASK)
    _check_device(cfg.MODEL.DEVICE)


def check_strength(strength: Any) -> None:
    """Refuses a scoring's strength unless it is None or a number from 0 to `MAX_STRENGTH`."""
    is_number = isinstance(strength, Real) and not isinstance(strength, bool)
    if strength is not None and not (is_number and 0 <= strength <= MAX_STRENGTH):
        raise InputError(f"the strength must be between 0 and {MAX_STRENGTH}, not {strength!r}")


def validate_training_choices(cfg: CfgNode) -> None:
    """Refuses a flip, optimiser or schedule that our trainer does not offer.

    It is apart from `validate_config` because a checkpoint from another trainer may have others.
    """
    choices = {
        "INPUT.RANDOM_FLIP": ["horizontal", "none"],  # Upside down, "above" would be false.
        "SOLVER.OPTIMIZER": ["SGD", "AdamW"],
        "SOLVER.LR_SCHEDULER_NAME": ["WarmupMultiStepLR", "WarmupCosineLR"],
    }
    check_choices(cfg, choices)


def _check_range(
    cfg: CfgNode, keys: dict[str, str], expected: str, is_valid: Callable[[float], bool]
) -> None:
    for key in (f"{group}.{name}" for group, names in keys.items() for name in names.split()):
        if not is_valid(value := attrgetter(key)(cfg)):
            raise InputError(f"{key} must be {expected}, not {value}")


def check_choices(cfg: CfgNode, choices_by_key: dict[str, list[str]]) -> None:
    """Raises an `InputError` for the first key whose value is not among its choices."""
    for key, choices in choices_by_key.items():
        if (value := attrgetter(key)(cfg)) not in choices:
            raise unknown_name(key, value, choices)


def _choices() -> dict[str, list[str]]:
    """Returns the allowed names of each key, as they are registered at this moment."""
    registries = {
        "MODEL.META_ARCHITECTURE": modeling.META_ARCH_REGISTRY,
        "MODEL.BACKBONE.NAME": modeling.BACKBONE_REGISTRY,
        "MODEL.ROI_HEADS.NAME": modeling.ROI_HEADS_REGISTRY,
        "MODEL.ROI_HEADS.DETECTION_FILTER": registry.DETECTION_FILTER_REGISTRY,
        "MODEL.BOX_CONVENTION": registry.BOX_CONVENTION_REGISTRY,
        "INPUT.AUGMENTATIONS": registry.AUGMENTATION_REGISTRY,
        "MODEL.RELATION_HEAD.CAUSAL_CONTEXT": registry.RELATION_PREDICTOR_REGISTRY,
        "MODEL.RELATION_HEAD.PREDICTOR": registry.RELATION_PREDICTOR_REGISTRY,
    }
    scorings = [x.name for _, x in registry.DEBIASING_REGISTRY if hasattr(x, "is_ready")]
    return {key: [name for name, _ in entries] for key, entries in registries.items()} | {
        "MODEL.RELATION_HEAD.SCORING": scorings,
        "PREDICT.BOX_SCORES": ["rank", "ignore"],
        "INPUT.FORMAT": ["BGR", "RGB"],
        "SOLVER.PRECISION": ["", *PRECISIONS],
        "TEST.PRECISION": ["", *PRECISIONS],
    }


def _check_device(name: str) -> None:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"MODEL.DEVICE: {name!r} is not a device; try 'cpu' or 'cuda'") from None
    if device.type == "cuda" and not torch.cuda.is_available():
        raise InputError(f"MODEL.DEVICE is {name!r}, but torch finds no GPU")
