"""METEOR 1.5 (Denkowski and Lavie, 2014), by its authors' Java program."""

import logging
import subprocess
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache

from sgg_d2.topic.evaluation.java import find_java, scorer_folder
from sgg_d2.topic.text import normalize_text
from sgg_d2.utils.imports import MissingDependencyError

logger = logging.getLogger(__name__)

_JAVA_OPTIONS = ("-Xmx2G", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.language=en")
_PROGRAM = ("-jar", "meteor-1.5.jar", "-", "-", "-stdio", "-l", "en", "-norm")
_CACHED_PAIRS = 2**20


class Meteor:
    """One Java process, which lives until `close` or the end of Python. Scores are from 0 to 1."""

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
        """Against the best of the references, or 0 if there is none. It is not symmetric."""
        distinct = set(references)
        if hypothesis in distinct:  # No other can do better.
            distinct = {hypothesis}
        return max((self._score_pair(hypothesis, each) for each in distinct), default=0.0)

    def corpus_score(self, hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
        """Pools the counts of all sentences, which is not the mean of their scores."""
        # Plain text has none of the bars and line ends that the program's protocol uses.
        counts = [
            self._ask("SCORE", *map(normalize_text, (*own, hypothesis)))[0]
            for hypothesis, own in zip(hypotheses, references, strict=True)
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
    """The one process of this program, or None with a warning where METEOR cannot run."""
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
