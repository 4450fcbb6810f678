"""Runs METEOR 1.5 (Denkowski and Lavie, 2014) and SPICE (Anderson et al., 2016) in Java.

Both come with the `meteor` extra. Each process starts one Java for METEOR, with a heap of up to 2
GB. SPICE runs only if the two jars of CoreNLP 3.6.0 are in pycocoevalcap's spice/lib/, and Java is
of version 8 to 14. Nothing is downloaded.
"""

import logging
import math
import re
import shutil
import subprocess
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from sgg_d2.topic.text import normalize_text
from sgg_d2.utils.imports import MissingDependencyError, explain_missing_dependency

logger = logging.getLogger(__name__)


def find_java() -> str:
    """Returns the path of the java program, or raises a `MissingDependencyError`."""
    if java := shutil.which("java"):
        return java
    raise MissingDependencyError("Java is not installed. Get it with: conda install openjdk")


def scorer_folder(name: str) -> Path:
    """Returns the folder in which pycocoevalcap keeps the scorer of this name."""
    with explain_missing_dependency():
        import pycocoevalcap

    return Path(next(iter(pycocoevalcap.__path__)), name)


_JAVA_OPTIONS = ("-Xmx2G", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.language=en")
_PROGRAM = ("-jar", "meteor-1.5.jar", "-", "-", "-stdio", "-l", "en", "-norm")
_CACHED_PAIRS = 2**20


class Meteor:
    """Scores sentences from 0 to 1 in a Java process, which lives until `close` or Python ends."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [find_java(), *_JAVA_OPTIONS, *_PROGRAM],
            cwd=scorer_folder("meteor"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        self.close = weakref.finalize(self, _stop, self._process)
        # Templates make the same two sentences meet again and again, in ever different sets.
        self._score_pair = lru_cache(_CACHED_PAIRS)(self._ask_pair)
        logger.info("Starting METEOR")
        self._ask_pair("ready", "ready")

    def score(self, hypothesis: str, references: Iterable[str]) -> float:
        """Returns the score against the best reference, or 0 without any. It is not symmetric."""
        distinct = set(references)
        if hypothesis in distinct:  # No other can do better.
            distinct = {hypothesis}
        return max((self._score_pair(hypothesis, text) for text in distinct), default=0.0)

    def corpus_score(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
        """Returns the score of all sentences' pooled counts, which is not their mean score."""
        # Plain text has none of the bars and line ends that the program's protocol uses.
        counts = [
            self._ask("SCORE", *map(normalize_text, (*truths, hypothesis)))[0]
            for hypothesis, truths in zip(hypotheses, references, strict=True)
        ]
        # Each sentence's score comes first.
        return float(self._ask("EVAL", *counts, num_answers=len(counts) + 1)[-1])

    def _ask_pair(self, hypothesis: str, reference: str) -> float:
        return self.corpus_score([hypothesis], [[reference]])

    def _ask(self, *fields: str, num_answers: int = 1) -> list[str]:
        questions, answers = self._process.stdin, self._process.stdout
        assert questions is not None
        assert answers is not None
        try:
            print(" ||| ".join(fields), file=questions, flush=True)
            lines = [answers.readline().strip() for _ in range(num_answers)]
            if all(line[:1].isdigit() for line in lines):
                return lines
        except (OSError, ValueError) as error:
            lines = [str(error)]
        except KeyboardInterrupt:
            self.close()  # The unread answer would be taken for the next one's.
            raise
        self.close()
        raise ChildProcessError(f"METEOR's Java process has stopped. {lines[0]}".strip())


def shared_meteor() -> Meteor | None:
    """Returns the scorer that this program shares, or None with a warning if it cannot run."""
    meteor = _start_once()
    if meteor and not meteor.close.alive:
        _start_once.cache_clear()
        return _start_once()
    return meteor


@cache
def _start_once() -> Meteor | None:
    try:
        return Meteor()
    except (MissingDependencyError, OSError) as error:
        logger.warning("METEOR, and the figures that need it, are unavailable: %s", error)
        return None


def _stop(process: subprocess.Popen[str]) -> None:
    # Closing its input would not end it, since a loader's forked workers hold the pipe too.
    with suppress(OSError), process:
        process.kill()


_CORENLP = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_LAST_JAVA = 14  # Later ones have no JavaScript engine.


def spice_score(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Returns the mean SPICE of the images, from 0 to 1, or NaN where SPICE cannot run."""
    if not _can_run():  # Otherwise pycocoevalcap would start to download CoreNLP.
        return math.nan
    from pycocoevalcap.spice.spice import Spice

    truth = {number: list(truths) for number, truths in enumerate(references)}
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
