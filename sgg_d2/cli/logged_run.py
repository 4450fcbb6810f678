"""Holds a command's output folder for the length of its run, and keeps its log there."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sgg_d2.cli.console import log_file
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import OwnedFolder, begins_like

logger = logging.getLogger(__name__)

_is_our_log = begins_like(r"\[[-\d :,]+\] (sgg_d2|detectron2|fvcore)\S* [A-Z]+: |\Z")


@contextmanager
def logged_run(path: PathLike) -> Iterator[None]:
    """Keeps other runs out of a folder, and appends all that the block logs to its log.txt.

    Another program's log.txt is left alone, and ours is then in the subfolder sgg_d2_log.
    """
    with OwnedFolder(path).held(has_steps=True) as held:
        folder = held.path
        while (log := folder / "log.txt").exists() and not (log.is_file() and _is_our_log(log)):
            folder = folder / "sgg_d2_log"
            logger.warning("%s is not a log of sgg-d2, so this run's is in %s.", log, folder)
        with log_file(folder):
            yield
