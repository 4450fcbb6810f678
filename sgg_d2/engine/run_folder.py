"""An output folder that may already hold a run."""

import errno
import fcntl
import logging
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO

from sgg_d2.checkpoint import Checkpoint
from sgg_d2.errors import DamagedFileError, InputError
from sgg_d2.utils.files import PARTIAL_PREFIX, PathLike

logger = logging.getLogger(__name__)

# The pointer is last, so that a move that is cut short still counts as a run.
_FILES_OF_A_RUN = (
    "model_*.pth",
    "config.yaml",
    "results.json",
    "metrics.json",
    "events.out.*",
    "last_checkpoint",
)


def last_checkpoint(folder: PathLike) -> Checkpoint | None:
    """The newest that is whole, or None if the folder has none at all."""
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
    """As in detectron2, the file last_checkpoint names the newest, and may be edited."""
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


def claim(folder: PathLike) -> IO[str]:
    """Keeps other processes from training in the folder until the result is closed."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    lock = open(Path(folder, ".lock"), "w")  # noqa: SIM115
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Some file systems have no locks.
        if error.errno in (errno.EAGAIN, errno.EACCES):
            lock.close()
            raise InputError(f"{folder}: another run is training there") from None
    for left_by_a_kill in Path(folder).glob(f"{PARTIAL_PREFIX}*"):
        left_by_a_kill.unlink(missing_ok=True)
    return lock


def set_aside_earlier_run(folder: PathLike) -> None:
    """Keeps its checkpoints from being overwritten, or resumed as if they were the new run's."""
    folder = Path(folder)
    if not any(folder.glob("model_*.pth")) and not (folder / "last_checkpoint").exists():
        return
    aside = next(path for n in count(1) if not (path := folder / f"earlier_run_{n}").exists())
    aside.mkdir()
    for file in [file for pattern in _FILES_OF_A_RUN for file in folder.glob(pattern)]:
        file.rename(aside / file.name)
    logger.warning("%s held a run, which is now in %s. --resume continues a run.", folder, aside)
