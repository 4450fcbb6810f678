"""Sends a command's logs and errors to standard error, which leaves standard output to results."""

import logging
import shlex
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from sgg_d2.errors import InputError, explain_out_of_memory, is_out_of_memory
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.imports import MissingDependencyError, explain_missing_dependency
from sgg_d2.utils.signals import Terminated, stopping_at_once

_LOGGERS = ("sgg_d2", "detectron2", "fvcore")


def run_reporting_mistakes(
    command: Callable[[], int | None], quiet: bool = False, arguments: Sequence[str] | None = None
) -> int:
    """Runs a command, and prints an error that the user can act on as one line without a traceback.

    Args:
        command: returns its exit status, or None for 0.
        quiet: show only errors, as every rank but the first does.
        arguments: the command line, or None for `sys.argv`. It is named if memory runs out
            where no single input is being worked on.

    Returns:
        The command's status, 1 after an error, or 128 plus the number of an interrupting signal.
    """
    console = _ConsoleHandler(logging.ERROR if quiet else logging.INFO)
    logging.raiseExceptions = False  # A log file on a full disk would bury the cause in tracebacks.
    # detectron2's running commentary goes only to the log file.
    console.addFilter(lambda r: r.name.startswith("sgg_d2") or r.levelno >= logging.WARNING)
    warnings.filterwarnings("ignore", message="torch.meshgrid")  # Raised inside detectron2 0.6.
    try:
        with _logging_to(console), explain_missing_dependency(), stopping_at_once():
            return command() or 0
    except Exception as error:
        if (
            message := _message_for(error, sys.argv[1:] if arguments is None else arguments)
        ) is None:
            raise
        print(f"error: {message}", file=sys.stderr)
    except KeyboardInterrupt as stop:
        print("interrupted", file=sys.stderr)
        return 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT)
    return 1


def _message_for(error: Exception, arguments: Sequence[str]) -> str | None:
    """Returns what the user is told, or None for a fault of ours, which keeps its traceback."""
    if is_out_of_memory(error):
        traceback.clear_frames(error.__traceback__)  # Their variables hold what filled the memory.
        return explain_out_of_memory(error, shlex.join(map(str, arguments)))
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    is_mistake = isinstance(
        error, InputError | MissingDependencyError | FloatingPointError | OSError
    )
    return str(error) if is_mistake else None


@contextmanager
def log_file(folder: PathLike) -> Iterator[None]:
    """Appends all that is logged in the block, by detectron2 too, to log.txt in the folder."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(Path(folder, "log.txt"), encoding="utf-8")
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s"))
    with _logging_to(handler):
        yield


@contextmanager
def _logging_to(handler: logging.Handler) -> Iterator[None]:
    for logger in map(logging.getLogger, _LOGGERS):
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in map(logging.getLogger, _LOGGERS):
            logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(level + record.getMessage(), file=sys.stderr)  # Above any progress bar.
