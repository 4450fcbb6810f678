"""Trains the unfinished runs of a comparison, one after another or side by side."""

import logging
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import CallbackHook

from sgg_d2.calibration.refitting import fit_if_skipped
from sgg_d2.compare.plan import FINISHED, Training
from sgg_d2.engine import SceneGraphTrainer
from sgg_d2.errors import InputError, explain_out_of_memory, is_out_of_memory
from sgg_d2.registry import register_everything
from sgg_d2.utils.ownership import OwnedFolder
from sgg_d2.utils.progress import progress
from sgg_d2.utils.signals import stopping_at_once

logger = logging.getLogger(__name__)

_LOG = "log.txt"
_LOGGERS = ("sgg_d2", "detectron2", "fvcore")
_FITTING_KEYS = ("MODEL.DEVICE", "DATALOADER.NUM_WORKERS", "TEST.FAST", "TEST.PRECISION")


def train_missing(trainings: Sequence[Training], jobs: int = 1) -> dict[str, str]:
    """Trains or resumes each run that is not finished. One that fails does not stop the others.

    Args:
        jobs: how many run at a time. If several do, each has a process and a share of the threads.

    Returns:
        For the title of each run that has failed, the cause and where its log is.
    """
    missing = [training for training in trainings if not training.is_finished]
    if trainings:
        logger.info("%d of %d runs are finished.", len(trainings) - len(missing), len(trainings))
    jobs, failures = min(jobs, len(missing)), {}
    outcomes = _side_by_side(missing, jobs) if jobs > 1 else _one_by_one(missing)
    for number, (training, cause) in enumerate(outcomes, start=1):
        if cause:
            failures[training.title] = f"{cause} (see {training.folder / _LOG})"
            logger.warning("%s has failed: %s", training.title, failures[training.title])
        else:
            logger.info("%s is finished, as run %d of %d.", training.title, number, len(missing))
    return failures


def fit_skipped(trainings: Sequence[Training]) -> dict[str, str]:
    """Fits the scorings that finished runs went without, as their DATASETS.VAL had test images.

    Args:
        trainings: runs whose DATASETS.VAL has none of the present test images.

    Returns:
        As `train_missing`.
    """
    failures = {}
    for training in trainings:
        cfg = training.cfg
        may_fit = cfg.DATASETS.VAL and cfg.MODEL.DEBIAS.AUTO.ENABLED
        is_due = may_fit and training.is_finished and training.had_another_test_set
        if is_due and (cause := _attempt(training.folder, partial(_fit, training))):
            failures[training.title] = f"{cause} (see {training.folder / _LOG})"
    return failures


def _fit(training: Training) -> None:
    opts = [x for key in _FITTING_KEYS for x in (key, attrgetter(key)(training.cfg))]
    if fit_if_skipped(training.weights, opts):
        logger.info("%s is now fitted on its DATASETS.VAL.", training.title)


def _announce(training: Training) -> None:
    verb = "Resuming" if training.stored else "Training"
    logger.info("%s %s in %s.", verb, training.title, training.folder)


def _train(cfg: CfgNode, after_step: Callable[[Any], None] | None = None) -> str | None:
    """Takes one run to its end, and returns None, or else the cause of its failure."""
    folder = Path(cfg.OUTPUT_DIR)

    def train() -> None:
        OwnedFolder(folder).remove([FINISHED])
        trainer = SceneGraphTrainer(cfg, resume=True)
        trainer.register_hooks([CallbackHook(after_step=after_step)])
        trainer.train()
        with OwnedFolder(folder).held() as held:
            held.write(FINISHED, "The model is trained, and its scorings are fitted.\n")

    return _attempt(folder, train)


def _attempt(folder: Path, work: Callable[[], None]) -> str | None:
    """Does work on a run under the run's log, and returns None, or else why it has failed."""
    with _logging_to_file(folder / _LOG) as log:
        try:
            work()
        except Exception as error:  # Whatever it is, the other runs go on.
            failure = type(error), error, error.__traceback__
            log.handle(logger.makeRecord(__name__, logging.ERROR, "", 0, "Failed", (), failure))
            if is_out_of_memory(error):
                return explain_out_of_memory(error, "training")
            is_explained = isinstance(error, InputError | FloatingPointError | OSError)
            return str(error) if is_explained else f"{type(error).__name__}: {error}"
    return None


@contextmanager
def _logging_to_file(file: Path) -> Iterator[logging.Handler]:
    """Appends what the block logs to a file, in the form of `sgg-d2 train`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s"))
    levels = {source: source.level for source in map(logging.getLogger, _LOGGERS)}
    for source in levels:
        source.setLevel(logging.INFO)
        source.addHandler(handler)
    try:
        yield handler
    finally:
        for source, level in levels.items():
            source.setLevel(level)
            source.removeHandler(handler)
        with suppress(OSError):
            handler.close()


Outcomes = Iterator[tuple[Training, str | None]]  # Each run as it ends, with `_train`'s result.


def _one_by_one(trainings: Sequence[Training]) -> Outcomes:
    for training in trainings:
        _announce(training)
        yield training, _train(training.cfg)


@dataclass
class _Job:
    """A training in a process of its own, with what that has reported so far."""

    training: Training
    process: BaseProcess
    share_done: float = 0.0
    cause: str | None = None

    def outcome(self) -> tuple[Training, str | None]:
        """Waits for the process, and returns its run with the cause of failure, if any."""
        self.process.join()
        if self.cause or self.training.is_finished:
            return self.training, self.cause
        status = self.process.exitcode or 0
        if status < 0:
            hint = "; if memory ran out, lower --jobs" * (status == -signal.SIGKILL)
            return self.training, f"its process got {signal.Signals(-status).name}{hint}"
        return self.training, f"its process ended early, with status {status}"


def _side_by_side(trainings: Sequence[Training], num_jobs: int) -> Outcomes:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # So torch is imported once for all runs.
    num_threads = max(1, torch.get_num_threads() // num_jobs)
    waiting, warnings = deque(trainings), set()
    running: dict[Any, _Job] = {}  # By the connection on which each reports.
    form = "{l_bar}{bar}| {n:.1f}/{total} runs [{elapsed}<{remaining}]"
    bar = progress(None, "Training", total=len(trainings), bar_format=form, smoothing=0)
    try:
        while waiting or running:
            while waiting and len(running) < num_jobs:
                _announce(training := waiting.popleft())
                receiver, sender = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(training.cfg, num_threads, sender))
                process.start()
                running[receiver] = _Job(training, process)
                sender.close()
            ready: list[Any] = wait(list(running))
            for connection in ready:
                job = running[connection]
                try:
                    report = connection.recv()
                except EOFError:
                    yield running.pop(connection).outcome()
                    continue
                if isinstance(report, float):
                    job.share_done = report
                elif not isinstance(report, logging.LogRecord):
                    job.cause = report
                elif report.getMessage() not in warnings:  # The seeds of a config warn alike.
                    warnings.add(report.getMessage())
                    logger.warning("%s: %s", job.training.title, report.getMessage())
            num_ended = len(trainings) - len(waiting) - len(running)
            bar.update(num_ended + sum(job.share_done for job in running.values()) - bar.n)
    finally:
        bar.close()
        for job in running.values():
            job.process.terminate()  # It finishes its step and saves.
        for job in running.values():
            job.process.join()


def _work(cfg: CfgNode, num_threads: int, sender: Connection) -> None:
    """Trains in a new process. It sends its warnings, its share of steps done, and its result."""
    torch.set_num_threads(num_threads)
    Path(cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
    with open(Path(cfg.OUTPUT_DIR, "console.txt"), "ab") as console:  # Bars would overlap.
        for stream in (1, 2):
            os.dup2(console.fileno(), stream)
    handler = QueueHandler(SimpleNamespace(put_nowait=sender.send))
    handler.setLevel(logging.WARNING)
    logging.getLogger("sgg_d2").addHandler(handler)
    with suppress(KeyboardInterrupt), stopping_at_once():
        register_everything()
        sender.send(_train(cfg, lambda trainer: sender.send((trainer.iter + 1) / trainer.max_iter)))
