"""An output folder that already holds a run: going on with it, or setting it aside."""

import logging
from itertools import count
from pathlib import Path

from detectron2.config import CfgNode

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.agreement import TASK_KEY, check_detector_settings, refuse_changes
from sgg_d2.errors import InputError

logger = logging.getLogger(__name__)

# The optimiser's saved state would silently overrule these.
_FIXED_SOLVER_KEYS = (
    "OPTIMIZER",
    "MOMENTUM",
    "NESTEROV",
    "BIAS_LR_FACTOR",
    "WEIGHT_DECAY",
    "WEIGHT_DECAY_NORM",
    "WEIGHT_DECAY_BIAS",
)
_FILES_OF_A_RUN = (
    "model_*.pth",
    "config.yaml",
    "results.json",
    "metrics.json",
    "events.out.*",
    "last_checkpoint",
)


def last_checkpoint(cfg: CfgNode) -> str | None:
    pointer = Path(cfg.OUTPUT_DIR, "last_checkpoint")
    return (
        str(pointer.parent / Path(pointer.read_text().strip()).name) if pointer.is_file() else None
    )


def check_resumable(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    if "_trainer" not in checkpoint.contents.get("trainer", {}):
        raise InputError(f"{checkpoint.source}: has no optimiser state to resume from")
    check_detector_settings(cfg, checkpoint)
    refuse_changes(cfg, checkpoint, [TASK_KEY, *(f"SOLVER.{key}" for key in _FIXED_SOLVER_KEYS)])


def set_aside_earlier_run(cfg: CfgNode) -> None:
    """Keeps its checkpoints from being overwritten, or resumed as if they were the new run's."""
    if last_checkpoint(cfg) is None:
        return
    folder = Path(cfg.OUTPUT_DIR)
    aside = next(path for n in count(1) if not (path := folder / f"earlier_run_{n}").exists())
    aside.mkdir()
    for file in [file for pattern in _FILES_OF_A_RUN for file in folder.glob(pattern)]:
        file.rename(aside / file.name)
    logger.warning("%s held a run, which is now in %s. --resume continues a run.", folder, aside)
