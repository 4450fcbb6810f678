"""Checks on values parsed from users' files. Each returns the value in its proper type.

A data set has millions of values, so some checks first let the usual case through.
"""

import math
import os
import reprlib
from contextlib import suppress
from typing import Any

from sgg_d2.errors import InputError

_LARGEST_NUMBER = 1e15  # The area of a box must still fit a float32.
_NUMBERS = frozenset((int, float))  # Exactly these, and so not bool.


def _wrong(name: str, expected: str, value: Any) -> InputError:
    return InputError(f"{name} must be {expected}, not {reprlib.repr(value)}")


def unwrapped(value: Any) -> Any:
    """An array or a tensor as lists, and anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_mapping(value: Any, name: str, *required_keys: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _wrong(name, "a JSON object", value)
    for key in required_keys:
        if key not in value:
            raise InputError(f"{name} has no {key!r}")
    return value


def as_list(value: Any, name: str) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        raise _wrong(name, "a list", value)
    return list(value)


def as_tuple(value: Any, name: str, length: int) -> tuple[Any, ...]:
    if len(as_list(value, name)) != length:
        raise _wrong(name, f"a list of {length} numbers", value)
    return tuple(value)


def as_text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise _wrong(name, "non-empty text", value)
    return value


def as_file_name(value: Any, name: str) -> str:
    """Text that the system can take for a path."""
    text = as_text(value, name)
    if text.isascii() and "\0" not in text:
        return text
    with suppress(UnicodeError):
        if b"\0" not in os.fsencode(text):
            return text
    raise _wrong(name, "a possible path", value)


def as_name(value: Any, name: str) -> str:
    """Text that may be absent or blank, and is then empty."""
    if not isinstance(value, str | None):
        raise _wrong(name, "text", value)
    return value if value and value.strip() else ""


def as_id(value: Any, name: str) -> str:
    """An id as text, so that 5 and "5" are the same one."""
    if isinstance(value, str):
        return as_text(value, name).strip()
    return str(value if type(value) is int else as_integer(value, name))


def as_switch(value: Any, name: str) -> bool:
    """A flag that may be absent, or written as 0 or 1."""
    return bool(value) if isinstance(value, bool | None) else bool(as_integer(value, name))


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong(name, "true or false", value)
    return value


def as_number(value: Any, name: str) -> float:
    """A finite number, which may be written as a string."""
    if type(value) in _NUMBERS and abs(value) < _LARGEST_NUMBER:
        return float(value)
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < _LARGEST_NUMBER:
        raise _wrong(name, "a finite number", value)
    return number


def as_integer(value: Any, name: str, minimum: int | None = None) -> int:
    number = as_number(value, name)
    if not number.is_integer():
        raise _wrong(name, "a whole number", value)
    if minimum is not None and number < minimum:
        raise _wrong(name, f"at least {minimum}", value)
    return int(number)


def as_index(value: Any, name: str, count: int, of: str) -> int:
    """A position among `count` things, which `of` names in the plural."""
    index = value if type(value) is int and abs(value) < count else as_integer(value, name)
    if not 0 <= index < count:
        raise InputError(f"{name} is {index}, but there are {count} {of}, numbered from 0")
    return index


def as_box(value: Any, name: str) -> tuple[float, float, float, float]:
    """Corners x1, y1, x2, y2. A box may be empty, but not reversed."""
    if type(value) in (list, tuple) and len(value) == 4 and _NUMBERS.issuperset(map(type, value)):
        x1, y1, x2, y2 = value
        largest = _LARGEST_NUMBER
        if -largest < x1 <= x2 < largest and -largest < y1 <= y2 < largest:
            return float(x1), float(y1), float(x2), float(y2)
    if len(as_list(value, name)) != 4:
        raise _wrong(name, "four numbers", value)
    x1, y1, x2, y2 = (as_number(corner, f"each corner of {name}") for corner in value)
    if x2 < x1 or y2 < y1:
        raise InputError(f"{name} is reversed: x1, y1, x2, y2 = {x1:g}, {y1:g}, {x2:g}, {y2:g}")
    return x1, y1, x2, y2
