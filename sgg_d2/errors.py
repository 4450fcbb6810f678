"""The errors and warnings that a user can act on, and the limits past which input is refused."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


class InputError(ValueError):
    """A file, record or setting is wrong. Commands print the message without a traceback."""


class DamagedFileError(InputError):
    """A file is not what was written, as opposed to being of the wrong kind."""


class DivergenceError(FloatingPointError):
    """Training has produced a number that is not finite."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Says where an `InputError` raised in the block happened. Blocks nest, outermost first."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """An error that lists the known names if they are few, and the nearest ones otherwise."""
    known = list(known)
    if len(known) <= 12:
        hint = f"choose from {abridged(map(repr, known), 12)}"
    else:
        nearest = difflib.get_close_matches(name, known, cutoff=0)
        hint = f"the nearest are {abridged(map(repr, nearest))}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


def abridged(items: Iterable[object], limit: int = 5) -> str:
    """'a, b, c and 7 more'."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


MAX_PIXELS = 160_000_000
# A model scores every pair, so its time and memory grow with the square of this.
MAX_BOXES_FOR_A_MODEL = 1_000
MAX_NAMES = 25_000  # Of classes or predicates, named at run time.
MAX_OBJECTS_PER_RECORD = 10_000
MAX_RECORD_CHARACTERS = 100_000_000


def check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"has {count:,} {what}, and the limit is {limit:,}")


_PATIENCE = 16


class EmptyStartWarning:
    """Warns once if none of the first images has what is looked for."""

    def __init__(self, problem: str) -> None:
        self._problem = problem
        self._num_images = 0
        self._is_settled = False

    def observe(self, num_images: int, has_found: bool) -> None:
        self._num_images += num_images
        self._is_settled |= has_found
        if not self._is_settled and self._num_images >= _PATIENCE:
            self._is_settled = True
            logger.warning("In the first %d images %s.", self._num_images, self._problem)
