"""Refuses settings that would otherwise fail deep inside a run, or not fail at all."""

from functools import reduce
from typing import Any

import torch
from detectron2 import modeling
from detectron2.config import CfgNode

from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.structures import Task

_POSITIVE = (
    "SOLVER.IMS_PER_BATCH",
    "SOLVER.MAX_ITER",
    "SOLVER.BASE_LR",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.PLATEAU.PATIENCE",
    "MODEL.DLFE.INITIAL_FREQUENCY",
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
)
_FRACTIONS = (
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
    for key in _FRACTIONS:
        if not 0 <= _value(cfg, key) <= 1:
            raise InputError(f"{key} must be between 0 and 1, not {_value(cfg, key)}")
    _check_choices(cfg, _choices())
    with located("MODEL.RELATION_HEAD.TASK"):
        Task(cfg.MODEL.RELATION_HEAD.TASK)
    _check_device(cfg.MODEL.DEVICE)


def validate_training_choices(cfg: CfgNode) -> None:
    """Those that our trainer offers. A checkpoint from another trainer may have others."""
    choices = {
        "INPUT.RANDOM_FLIP": ["horizontal", "none"],  # Upside down, "above" would be false.
        "SOLVER.OPTIMIZER": ["SGD", "AdamW"],
        "SOLVER.LR_SCHEDULER_NAME": ["WarmupMultiStepLR", "WarmupCosineLR"],
    }
    _check_choices(cfg, choices)


def _check_choices(cfg: CfgNode, choices_by_key: dict[str, list[str]]) -> None:
    for key, choices in choices_by_key.items():
        if _value(cfg, key) not in choices:
            raise unknown_name(key, _value(cfg, key), choices)


def _choices() -> dict[str, list[str]]:
    # Imported here because the models, like everything that reads a config, come after it.
    from sgg_d2.data.preprocessing import AUGMENTATION_REGISTRY
    from sgg_d2.debias import SCORINGS
    from sgg_d2.modeling import (
        BOX_CONVENTION_REGISTRY,
        DETECTION_FILTER_REGISTRY,
        RELATION_PREDICTOR_REGISTRY,
    )

    registries = {
        "MODEL.META_ARCHITECTURE": modeling.META_ARCH_REGISTRY,
        "MODEL.BACKBONE.NAME": modeling.BACKBONE_REGISTRY,
        "MODEL.ROI_HEADS.NAME": modeling.ROI_HEADS_REGISTRY,
        "MODEL.ROI_HEADS.DETECTION_FILTER": DETECTION_FILTER_REGISTRY,
        "MODEL.BOX_CONVENTION": BOX_CONVENTION_REGISTRY,
        "INPUT.AUGMENTATIONS": AUGMENTATION_REGISTRY,
        "MODEL.RELATION_HEAD.CAUSAL_CONTEXT": RELATION_PREDICTOR_REGISTRY,
        "MODEL.RELATION_HEAD.PREDICTOR": RELATION_PREDICTOR_REGISTRY,
    }
    return {key: [name for name, _ in registry] for key, registry in registries.items()} | {
        "MODEL.RELATION_HEAD.SCORING": list(SCORINGS),
        "INPUT.FORMAT": ["BGR", "RGB"],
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
