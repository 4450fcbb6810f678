"""Manages the output folder of a training run, and checks that a run in it can be resumed.

A new run moves an earlier one to earlier_run_N/, also if that holds its MODEL.WEIGHTS. A
config.yaml that the user wrote stays, and the run's own then goes to config_used_N.yaml.

On resuming, changed settings are listed, and apply from there on. The task, the names, the training
methods and the optimiser's own settings may not change, although its rate and schedule may.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import chain, count
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from detectron2.config import CfgNode
from detectron2.utils import comm

from sgg_d2.checkpoint import METADATA_KEY, Checkpoint
from sgg_d2.checkpoint.models import TASK_KEY, check_detector_settings, refuse_changes
from sgg_d2.config.text import flatten, parse_yaml
from sgg_d2.errors import DamagedFileError, InputError, abridged
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.files import PARTIAL_PREFIX, PathLike
from sgg_d2.utils.ownership import Inputs, OwnedFolder, begins_like

logger = logging.getLogger(__name__)

RESULTS, _METRICS, _CONFIG = "results.json", "metrics.json", "config.yaml"
_CHECKPOINT_NAME = re.compile(r"model_(final|best|\d+)\.pth")
_CONFIG_NAME = re.compile(r"config(_used_\d+)?\.yaml")
# The figures of each scoring or evaluator are a group of their own.
is_results_file = begins_like(r'(?s)\{\n  ".*\n {4,}"([-\w]*R(-ns)?@\d+|m?AP\d*|CIDEr-D)": ')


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


def _checkpoints(folder: Path) -> list[Path]:
    """Lists the files that have a name under which training saves."""
    return [file for file in folder.glob("model_*.pth") if _CHECKPOINT_NAME.fullmatch(file.name)]


def _stores_text(checkpoint: Path, text: bytes) -> bool:
    """Says whether a checkpoint holds exactly this string, without reading its tensors."""
    pickled = len(text).to_bytes(4, "little") + text
    with suppress(OSError, BadZipFile), ZipFile(checkpoint) as archive:
        return any(pickled in archive.read(x) for x in archive.namelist() if x.endswith("data.pkl"))
    return False


def _is_stored_config(file: Path) -> bool:
    text = file.read_bytes()
    return bool(text) and any(_stores_text(path, text) for path in _checkpoints(file.parent))


_FORMS = {
    RESULTS: is_results_file,
    _METRICS: begins_like(r'\{"[^\n]*"iteration": \d+[,}]|\Z'),
    _CONFIG: _is_stored_config,
}


def files_named_by(cfg: CfgNode) -> Iterator[str]:
    """Yields every text in a config, since any of them may be the path of an input."""
    for _, value in flatten(cfg):
        items = value if isinstance(value, list | tuple) else [value]
        yield from (item for item in items if isinstance(item, str))


@contextmanager
def held_for_training(path: PathLike, inputs: Inputs = ()) -> Iterator[OwnedFolder]:
    """Keeps other runs out of the folder, and removes the half-written files of a killed one."""
    folder = OwnedFolder(path, _FORMS, inputs)
    folder.refuse_inputs([RESULTS, _METRICS])
    with folder.held():
        for leftover in folder.path.glob(f"{PARTIAL_PREFIX}{'[a-z0-9_]' * 8}*"):
            if len(leftover.stem) == len(PARTIAL_PREFIX) + 8:  # As `atomic_path` names them.
                leftover.unlink(missing_ok=True)
        yield folder


def claim(folder: PathLike) -> ExitStack:
    """Does `held_for_training` until the result is closed."""
    stack = ExitStack()
    stack.enter_context(held_for_training(folder))
    return stack


def held_for_results(path: PathLike, cfg: CfgNode) -> AbstractContextManager[object]:
    """Lets the block evaluate and write results.json, in a folder that no other run may use.

    Every rank enters it. A results.json that is not ours, or that `cfg` names, is refused.
    """
    return _holding_results(path, cfg) if comm.is_main_process() else nullcontext()


@contextmanager
def _holding_results(path: PathLike, cfg: CfgNode) -> Iterator[None]:
    with OwnedFolder(path, _FORMS, files_named_by(cfg)).held([RESULTS], has_steps=True) as folder:
        folder.make_room([RESULTS])
        yield


def holds_a_run(folder: PathLike) -> bool:
    """Returns whether a run has saved a checkpoint in the folder."""
    return bool(_checkpoints(Path(folder))) or Path(folder, "last_checkpoint").exists()


def start_anew(folder: OwnedFolder, config: str) -> None:
    """Clears the folder for a new run, and writes that run's config, which is YAML text."""
    _set_aside_run(folder)
    folder.remove([RESULTS, _METRICS])  # Those of a run that ended before its first checkpoint.
    _begin(folder, config)


def go_on(folder: OwnedFolder, config: str, num_steps: int) -> None:
    """Readies the folder for a run that has taken `num_steps` there, and writes its config."""
    pointer = folder.path / "last_checkpoint"
    last = pointer.read_text(errors="replace").strip() if pointer.is_file() else ""
    foreign = [
        file.name
        for file in _checkpoints(folder.path)
        if not (_number(file).isdecimal() and int(_number(file)) < num_steps)
        and not _stores_text(file, METADATA_KEY.encode())
        and file.name != last
    ]
    if foreign:
        logger.warning(
            "%s: not a whole checkpoint of sgg-d2, so it is kept in %s.",
            abridged(folder.path / name for name in foreign),
            folder.set_aside(foreign),
        )
    _begin(folder, config)


def _begin(folder: OwnedFolder, config: str) -> None:
    """Writes the config under the first name that is neither the user's file nor an input."""

    def is_free(name: str) -> bool:
        is_replaceable = folder.owns(name) and not folder.is_input(name)
        return is_replaceable or not os.path.lexists(folder.path / name) or folder.has(name, config)

    name = next(filter(is_free, chain([_CONFIG], (f"config_used_{n}.yaml" for n in count(1)))))
    if name != _CONFIG:
        logger.warning("%s is left as it is. This run's config is %s.", folder.path / _CONFIG, name)
    if folder.owns(name) or not folder.has(name, config):  # An equal file stays the user's.
        folder.write(name, config)
    folder.keep_foreign([RESULTS])
    folder.make_room([_METRICS])


def set_aside_earlier_run(folder: PathLike) -> None:
    """Moves the files of the run that the folder holds, if any, into earlier_run_N/.

    Otherwise a new run would overwrite its checkpoints, or later resume from one of them.
    """
    _set_aside_run(OwnedFolder(folder, _FORMS))


def _set_aside_run(folder: OwnedFolder) -> None:
    path = folder.path
    if not holds_a_run(path):
        return
    configs = [x.name for x in path.glob("config*.yaml") if _CONFIG_NAME.fullmatch(x.name)]
    ours = [name for name in configs if folder.owns(name) and not folder.is_input(name)]
    saved = [file.name for file in (*_checkpoints(path), *path.glob("events.out.*"))]
    inputs = list(filter(folder.is_input, saved))
    # last_checkpoint is moved last, so that a folder whose move was cut short still holds a run.
    aside = folder.set_aside([*ours, RESULTS, _METRICS, *saved, "last_checkpoint"])
    if _CONFIG not in ours and (path / _CONFIG).is_file():
        shutil.copy(path / _CONFIG, aside)
    logger.warning("%s held a run, which is now in %s. --resume continues a run.", path, aside)
    for name in inputs:
        logger.warning("The weights that this run starts from are now %s.", aside / name)


# A resumed run may not change these: its saved state would overrule them, or no longer fit.
_FIXED_KEYS = (
    TASK_KEY,
    "MODEL.BACKBONE.FREEZE_AT",
    "MODEL.BOX_CLASSIFIER.ENABLED",
    "MODEL.BOX_CLASSIFIER.PIXELS",
    "MODEL.RELATION_HEAD.MULTI_LABEL",
    "MODEL.DEBIAS.TRAINING",
    "MODEL.DEBIAS.AUTO.HELD_OUT",
    "SOLVER.OPTIMIZER",
    "SOLVER.MOMENTUM",
    "SOLVER.NESTEROV",
    "SOLVER.EPSILON",
    "SOLVER.LR_FACTORS",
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
    "MODEL.BOX_CLASSIFIER.",
    "MODEL.DLFE.INITIAL_FREQUENCY",
    "MODEL.RELATION_HEAD.WORD_VECTORS",
    "MODEL.RELATION_HEAD.GBNET.KNOWLEDGE",
    "MODEL.RELATION_HEAD.FREQUENCY_BIAS.OVERLAP_ONLY",
    "MODEL.RELATION_HEAD.LAYOUT_PRIOR.",
    "MODEL.RELATION_HEAD.LAYOUT_NET.",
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
