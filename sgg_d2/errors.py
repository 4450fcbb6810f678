"""Defines the errors and warnings that a user can act on, and the size limits on input."""

import difflib
import logging
import re
from collections.abc import Iterable
from contextlib import ContextDecorator

logger = logging.getLogger(__name__)

MAX_PIXELS = 160_000_000
# A model scores every pair, so its time and memory grow with the square of this.
MAX_BOXES_FOR_A_MODEL = 1_000
MAX_NAMES = 25_000  # Of classes or predicates, named at run time.
MAX_OBJECTS_PER_RECORD = 10_000
MAX_RECORD_CHARACTERS = 500_000_000
_IMAGES_BEFORE_WARNING = 16

# How the system, torch, C++, CUDA, OpenCV and onnxruntime say what Python calls a MemoryError.
# Under a cap on the address space, the first thing to fail may also be a library or a thread.
_LACK_OF_MEMORY = re.compile(
    r"(can't|cannot|failed to) allocate|(not enough|out of|insufficient) memory|bad_alloc"
    r"|_ALLOC_FAILED|Caught \w*MemoryError|failed to map segment|can't start new thread",
    re.IGNORECASE,
)
_PLACE_NOTE, _REMEDY_NOTE = "while working on ", "to need less, "


class InputError(ValueError):
    """A file, record or setting is wrong. Commands print the message without a traceback."""


class DamagedFileError(InputError):
    """A file is not what was written, as opposed to being of the wrong kind."""


class DivergenceError(FloatingPointError):
    """Training has produced a number that is not finite."""


class located(ContextDecorator):
    """Puts `place` before the message of any `InputError` raised in the block.

    Blocks nest, outermost first: "train.jsonl, line 2: object 0: 'box' is reversed". If memory runs
    out in the block, the place is noted as by `working_on`.
    """

    # A class, since readers enter it for every object, and `contextmanager` takes thrice as long.
    def __init__(self, place: object) -> None:
        self._place = place

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        if isinstance(error, InputError):
            raise InputError(f"{self._place}: {error}") from None
        _note_if_out_of_memory(error, self._place)


class working_on:
    """Names the input of a block, in case memory runs out in it. Other errors pass as they are.

    The error keeps its type, so that callers catch it as ever. It gains notes, which a traceback
    shows and from which `explain_out_of_memory` makes a command's message.

    Args:
        place: the input, such as a file. Blocks nest, as those of `located` do.
        remedy: what would need less memory here, such as "lower SOLVER.IMS_PER_BATCH".
    """

    def __init__(self, place: object, remedy: str = "") -> None:
        self._place, self._remedy = place, remedy

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            _note_if_out_of_memory(error, self._place, self._remedy)


def is_out_of_memory(error: BaseException) -> bool:
    """Returns whether an error, of whichever library, says that memory has run out."""
    if isinstance(error, MemoryError):
        return True
    # These quote the user's own text, which may say anything.
    if isinstance(error, ValueError | LookupError | FloatingPointError):
        return False
    reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return _LACK_OF_MEMORY.search(reason) is not None


def explain_out_of_memory(error: BaseException, whole_job: str) -> str:
    """Returns one line that says on which input memory ran out, and what can be done about it.

    Args:
        error: one for which `is_out_of_memory` holds.
        whole_job: is named if no block around the error has named its input.
    """
    places, remedies = _notes(error, _PLACE_NOTE) or [whole_job], _notes(error, _REMEDY_NOTE)
    if re.search("CUDA|CUBLAS|CUDNN", str(error)):
        problem, more = "out of GPU memory", "use a GPU with more free memory"
    else:
        problem, more = "out of memory", "give the process more memory"
    where = ": ".join([*dict.fromkeys(reversed(places)), problem])
    less = remedies[0] if remedies else "use smaller input"
    return " ".join(f"{where}; {less}, or {more}".splitlines())


def _note_if_out_of_memory(error: BaseException, place: object, remedy: str = "") -> None:
    if is_out_of_memory(error):
        notes = vars(error).setdefault("__notes__", [])  # Python 3.10 has no `add_note`.
        notes += [f"{_PLACE_NOTE}{place}"] if place else []
        notes += [_REMEDY_NOTE + remedy] if remedy else []


def _notes(error: BaseException, prefix: str) -> list[str]:
    """Returns the rest of each note that starts with `prefix`, innermost first."""
    notes = getattr(error, "__notes__", ())
    return [note.removeprefix(prefix) for note in notes if note.startswith(prefix)]


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Returns an error that lists the known names if they are few, and else the nearest ones.

    Args:
        kind: what sort of name it is, such as "class" or "split".
        name: the name that was not found.
        known: the names that would have been accepted.
    """
    known = list(known)
    if len(known) <= 16:
        hint = f"choose from {abridged(map(repr, known), 16)}"
    else:
        folded = {other.casefold(): other for other in known}
        nearest = [folded[x] for x in difflib.get_close_matches(name.casefold(), folded, cutoff=0)]
        hint = f"the nearest are {abridged(map(repr, nearest))}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def abridged(items: Iterable[object], limit: int = 5) -> str:
    """Joins at most `limit` items for a message, as in "a, b, c and 7 more"."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def check_limit(count: int, limit: int, what: str) -> None:
    """Raises an `InputError` if `count` exceeds `limit`. `what` is a plural, such as "objects"."""
    if count > limit:
        raise InputError(f"has {count:,} {what}, and the limit is {limit:,}")


class EmptyStartWarning:
    """Logs one warning if none of the first 16 images of a run has what is looked for.

    Args:
        problem: completes the sentence "In the first 16 images ...".
    """

    def __init__(self, problem: str) -> None:
        self._problem = problem
        self._num_images = 0
        self._is_settled = False

    def observe(self, num_images: int, has_found: bool) -> None:
        """Counts a batch of `num_images` images. `has_found` says whether any had the thing."""
        self._num_images += num_images
        self._is_settled |= has_found
        if not self._is_settled and self._num_images >= _IMAGES_BEFORE_WARNING:
            self._is_settled = True
            logger.warning("In the first %d images %s.", self._num_images, self._problem)
