"""Manages the output folder of a training run, and checks that a run in it can be resumed."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.checkpoint.models import TASK_KEY, check_detector_settings, refuse_changes
from sgg_d2.config.text import flatten, parse_yaml
from sgg_d2.errors import DamagedFileError, InputError, abridged
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.files import PARTIAL_PREFIX, PathLike

logger = logging.getLogger(__name__)

# last_checkpoint is moved last, so that a folder whose move was cut short still holds a run.
_FILES_OF_A_RUN = (
    "model_*.pth",
    "config.yaml",
    "results.json",
    "metrics.json",
    "events.out.*",
    "last_checkpoint",
)


def last_checkpoint(folder: PathLike) -> Checkpoint | None:
    """Reads the newest undamaged checkpoint, or returns None if the folder has none at all."""
    damage = []
    for path in _newest_first(Path(folder)):
        try:
            checkpoint = Checkpoint.read(path)
        except DamagedFileError as error:
            damage.append(str(error))
            continue
        for problem in damage:
            logger.warning("%s, so %s is used.", problem, path.name)
        return checkpoint
    if damage:
        raise InputError("no checkpoint to resume from is whole:\n  " + "\n  ".join(damage))
    return None


def _newest_first(folder: Path) -> Iterator[Path]:
    """Starts at the file that last_checkpoint names, which users may edit as in detectron2."""
    numbered = [x for x in folder.glob("model_*.pth") if _number(x).isdecimal()]
    paths = sorted(numbered, key=lambda path: int(_number(path)), reverse=True)
    paths = [*folder.glob("model_final.pth"), *paths]
    pointer = folder / "last_checkpoint"
    name = Path(pointer.read_text(errors="replace").strip()).name if pointer.is_file() else ""
    if name and "\0" not in name:
        named = folder / name
        if named.is_file():
            yield named
        else:
            logger.warning("%s names %s, which is not there.", pointer, name)
        paths = paths[paths.index(named) + 1 :] if named in paths else paths
    yield from paths


def _number(path: Path) -> str:
    return path.stem.removeprefix("model_")


def claim(folder: PathLike) -> ExitStack:
    """Keeps other runs from training in the folder until the result is closed.

    It creates the folder, and removes the half-written files that a killed run has left.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    lock = ExitStack()
    try:
        lock.enter_context(FileLock(Path(folder, ".lock"), timeout=0, thread_local=False))
    except Timeout:
        raise InputError(f"{folder}: another run is training there") from None
    except (OSError, NotImplementedError):
        pass  # Some file systems have no locks.
    for leftover in Path(folder).glob(f"{PARTIAL_PREFIX}*"):
        leftover.unlink(missing_ok=True)
    return lock


def holds_a_run(folder: PathLike) -> bool:
    """Returns whether a run has saved a checkpoint in the folder."""
    return any(Path(folder).glob("model_*.pth")) or Path(folder, "last_checkpoint").exists()


def set_aside_earlier_run(folder: PathLike) -> None:
    """Moves the files of the run that the folder holds, if any, into earlier_run_N/.

    Otherwise a new run would overwrite its checkpoints, or later resume from one of them.
    """
    folder = Path(folder)
    if not holds_a_run(folder):
        return
    aside = next(path for n in count(1) if not (path := folder / f"earlier_run_{n}").exists())
    aside.mkdir()
    for file in [file for pattern in _FILES_OF_A_RUN for file in folder.glob(pattern)]:
        file.rename(aside / file.name)
    logger.warning("%s held a run, which is now in %s. --resume continues a run.", folder, aside)


# A resumed run may not change these: its saved state would overrule them, or no longer fit.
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
# Only the start of a run reads these, so changing them later has no effect.
_START_KEYS = (
    "MODEL.WEIGHTS",
    "MODEL.DETECTOR_CLASSES",
    "MODEL.TIMM.PRETRAINED",
    "MODEL.DLFE.INITIAL_FREQUENCY",
    "MODEL.RELATION_HEAD.WORD_VECTORS",
    "MODEL.RELATION_HEAD.FREQUENCY_BIAS.OVERLAP_ONLY",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.",
)


def check_resumable(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Refuses a checkpoint without an optimiser, and settings that its state does not fit."""
    trainer = checkpoint.contents.get("trainer")
    if not isinstance(trainer, dict) or "_trainer" not in trainer:
        raise InputError(f"{checkpoint.source}: has no optimiser state to resume from")
    check_detector_settings(cfg, checkpoint)
    refuse_changes(cfg, checkpoint, _FIXED_KEYS)


def check_same_names(checkpoint: Checkpoint, of_data: Vocabulary) -> None:
    """Refuses data with other names than the checkpoint's, even if their number is the same."""
    if checkpoint.metadata is None or (stored := checkpoint.metadata.vocabulary) == of_data:
        return
    changed = {*stored.classes, *stored.predicates} ^ {*of_data.classes, *of_data.predicates}
    detail = abridged(map(repr, sorted(changed))) or "their order"
    raise InputError(f"{checkpoint.source}: was trained with other names than the data's: {detail}")


def report_changes(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    """Warns of every setting that differs from the checkpoint's, and says if it has an effect."""
    if checkpoint.metadata is None:
        return
    then = dict(flatten(parse_yaml(checkpoint.metadata.config)))
    for key, value in flatten(parse_yaml(cfg.dump())):
        if key != "OUTPUT_DIR" and then.get(key, value) != value:
            is_past = key.startswith(_START_KEYS)
            effect = "only the start of a run reads it" if is_past else "that applies from here on"
            logger.warning("%s was %r and is now %r; %s.", key, then[key], value, effect)
