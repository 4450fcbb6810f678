"""SPICE (Anderson et al., 2016), where a user has supplied what it needs."""

import logging
import math
import re
import subprocess
from collections.abc import Sequence
from functools import cache

from sgg_d2.topic.evaluation.java import find_java, scorer_folder
from sgg_d2.utils.imports import MissingDependencyError

logger = logging.getLogger(__name__)

_CORENLP = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_LAST_JAVA = 14  # Later ones have no JavaScript engine.


def spice_score(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """The mean over images, from 0 to 1, or NaN where SPICE cannot run."""
    if not _can_run():  # Otherwise pycocoevalcap would start to download CoreNLP.
        return math.nan
    from pycocoevalcap.spice.spice import Spice

    truth = {number: list(own) for number, own in enumerate(references)}
    written = {number: [candidate] for number, candidate in enumerate(candidates)}
    try:
        return float(Spice().compute_score(truth, written)[0])
    except (subprocess.CalledProcessError, OSError) as error:
        logger.warning("SPICE is unavailable: %s", error)
        return math.nan


def check_spice() -> None:
    """Raises a `MissingDependencyError` that says what SPICE lacks, if anything."""
    folder = scorer_folder("spice") / "lib"
    if missing := [name for name in _CORENLP if not (folder / name).is_file()]:
        raise MissingDependencyError(f"{folder} lacks {' and '.join(missing)}")
    banner = subprocess.run([find_java(), "-version"], capture_output=True, text=True).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if not version or int(version[1]) > _LAST_JAVA:
        raise MissingDependencyError(f"the java on the PATH must be of version 8 to {_LAST_JAVA}")


@cache
def _can_run() -> bool:
    try:
        check_spice()
    except MissingDependencyError as error:
        logger.info("SPICE is unavailable: %s", error)
        return False
    return True
