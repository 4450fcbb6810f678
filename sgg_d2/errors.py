"""Defines the errors and warnings that a user can act on, and the size limits on input."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

MAX_PIXELS = 160_000_000
# A model scores every pair, so its time and memory grow with the square of this.
MAX_BOXES_FOR_A_MODEL = 1_000
MAX_NAMES = 25_000  # Of classes or predicates, named at run time.
MAX_OBJECTS_PER_RECORD = 10_000
MAX_RECORD_CHARACTERS = 500_000_000
_IMAGES_BEFORE_WARNING = 16


class InputError(ValueError):
    """A file, record or setting is wrong. Commands print the message without a traceback."""


class DamagedFileError(InputError):
    """A file is not what was written, as opposed to being of the wrong kind."""


class DivergenceError(FloatingPointError):
    """Training has produced a number that is not finite."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts `place` before the message of any `InputError` raised in the block.

    Blocks nest, outermost first: "train.jsonl, line 2: object 0: 'box' is reversed".
    """
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Returns an error that lists the known names if they are few, and else the nearest ones.

    Args:
        kind: what sort of name it is, such as "class" or "split".
        name: the name that was not found.
        known: the names that would have been accepted.
    """
    known = list(known)
    if len(known) <= 12:
        hint = f"choose from {abridged(map(repr, known), 12)}"
    else:
        nearest = difflib.get_close_matches(name, known, cutoff=0)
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
