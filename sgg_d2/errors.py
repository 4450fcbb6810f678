"""The errors that a user can act on, as opposed to faults of this package."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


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
