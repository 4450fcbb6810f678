"""Refuses settings that would otherwise fail deep inside a run, or not fail at all."""

from functools import reduce
from numbers import Real
from typing import Any

import torch
from detectron2 import modeling
from detectron2.config import CfgNode

from sgg_d2 import registry
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.precision import PRECISIONS
from sgg_d2.structures import Task

MAX_STRENGTH = 3  # Far past any use, and short of where scores overflow.

_POSITIVE = (
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.ACCUMULATION_STEPS",
    "TEST.FAST_PAIRS",
    "PREDICT.MAX_BOXES",
    "SOLVER.MAX_ITER",
    "SOLVER.BASE_LR",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.PLATEAU.PATIENCE",
    "MODEL.DLFE.INITIAL_FREQUENCY",
    "MODEL.DEBIAS.DISTILLATION.TEMPERATURE",
    "MODEL.RELATION_HEAD.POOLER_RESOLUTION",
    "MODEL.RELATION_HEAD.FEATURE_DIM",
    "MODEL.RELATION_HEAD.UNION_CHANNELS",
    "MODEL.RELATION_HEAD.MASK_CHANNELS",
    "MODEL.RELATION_HEAD.EMBEDDING_DIM",
    "MODEL.RELATION_HEAD.HIDDEN_DIM",
    "MODEL.RELATION_HEAD.TREE_INPUT_DIM",
    "MODEL.RELATION_HEAD.PAIRS_PER_IMAGE",
    "MODEL.RELATION_HEAD.PAIRS_PER_RELATION",
    "MODEL.RELATION_HEAD.PAIRS_PER_CHUNK",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.NETWORKS",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.EMBEDDING_DIM",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.HIDDEN_DIM",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.STEPS",
)
_NOT_NEGATIVE = (
    "MODEL.OPEN_PRIOR.REGULARIZATION",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.WEIGHT_DECAY",
    "MODEL.DEBIAS.PRIOR_WEIGHT",
    "MODEL.DEBIAS.FOCAL.GAMMA",
    "MODEL.DEBIAS.DISTILLATION.WEIGHT",
)
_FRACTIONS = (
    "MODEL.DEBIAS.FOCAL.ALPHA",
    "MODEL.DLFE.MOMENTUM",
    "MODEL.RELATION_HEAD.POSITIVE_FRACTION",
    "MODEL.RELATION_HEAD.LATE_NMS_THRESH",
    "MODEL.RELATION_HEAD.DECODER_DROPOUT",
    "MODEL.RELATION_HEAD.VISUAL_DROPOUT",
    "MODEL.RELATION_HEAD.FEATURE_DROPOUT",
)


def validate_config(cfg: CfgNode) -> None:
    for key in _POSITIVE:
        if not _value(cfg, key) > 0:
            raise InputError(f"{key} must be positive, not {_value(cfg, key)}")
    for key in _NOT_NEGATIVE:
        if not _value(cfg, key) >= 0:
            raise InputError(f"{key} must be 0 or more, not {_value(cfg, key)}")
    check_strength(cfg.MODEL.RELATION_HEAD.STRENGTH)
    for key in _FRACTIONS:
        if not 0 <= _value(cfg, key) <= 1:
            raise InputError(f"{key} must be between 0 and 1, not {_value(cfg, key)}")
    check_choices(cfg, _choices())
    with located("MODEL.RELATION_HEAD.TASK"):
        Task(cfg.MODEL.RELATION_HEAD.TASK)
    _check_device(cfg.MODEL.DEVICE)


def check_strength(strength: Any) -> None:
    is_number = isinstance(strength, Real) and not isinstance(strength, bool)
    if strength is not None and not (is_number and 0 <= strength <= MAX_STRENGTH):
        raise InputError(f"the strength must be between 0 and {MAX_STRENGTH}, not {strength!r}")


def validate_training_choices(cfg: CfgNode) -> None:
    """Those that our trainer offers. A checkpoint from another trainer may have others."""
    choices = {
        "INPUT.RANDOM_FLIP": ["horizontal", "none"],  # Upside down, "above" would be false.
        "SOLVER.OPTIMIZER": ["SGD", "AdamW"],
        "SOLVER.LR_SCHEDULER_NAME": ["WarmupMultiStepLR", "WarmupCosineLR"],
    }
    check_choices(cfg, choices)


def check_choices(cfg: CfgNode, choices_by_key: dict[str, list[str]]) -> None:
    """Raises an `InputError` for the first key whose value is not among its choices."""
    for key, choices in choices_by_key.items():
        if _value(cfg, key) not in choices:
            raise unknown_name(key, _value(cfg, key), choices)


def _choices() -> dict[str, list[str]]:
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


def _value(cfg: CfgNode, key: str) -> Any:
    return reduce(getattr, key.split("."), cfg)
