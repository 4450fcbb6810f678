"""Checks values parsed from users' files.

Every `as_*` function takes a value and the name by which a message should call it. It returns the
value in its proper type, or raises an `InputError` such as "'width' must be at least 1, not 0".
A data set has millions of values, so some checks start with a fast path for the usual case.
"""

import difflib
import math
import os
import reprlib
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from typing import Any

from sgg_d2.errors import InputError

_LARGEST_NUMBER = 1e15  # The area of a box must still fit a float32.
_NUMBERS = frozenset((int, float))  # Exactly these, and so not bool.
SIZE_FOR_CORNERS = "are these x, y, width, height?"
# What other tools call the keys that we read.
_OTHER_NAMES = {
    "score": "confidence conf probability prob det_score",
    "label": "name class cls category class_name category_name class_id category_id tag",
    "box": "bbox bounding_box xyxy rect",
    "objects": "annotations detections boxes instances nodes",
    "relations": "relationships rels triplets edges predicates",
    "rel_annotations": "relations relationships rels triplets",
    "predicate": "relation relationship verb",
    "file_name": "image image_path image_name path file img",
    "frame": "frame_id frame_index frame_idx frame_number",
    "width": "image_width img_width",
    "height": "image_height img_height",
}


def meant_key(key: object, known: Collection[str]) -> str | None:
    """Returns the one of the `known` keys that `key` is another name or a misspelling of."""
    key = str(key).strip().lower()
    synonyms = [name for name in known if key in _OTHER_NAMES.get(name, "").split()]
    return next(iter(synonyms or difflib.get_close_matches(key[:99], known, 1, 0.8)), None)


def _wrong(name: str, expected: str, value: Any) -> InputError:
    return InputError(f"{name} must be {expected}, not {reprlib.repr(value)}")


def unwrapped(value: Any) -> Any:
    """Converts an array or a tensor to nested lists, and returns anything else unchanged."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_mapping(value: Any, name: str, *required_keys: str) -> dict[str, Any]:
    """Returns a dictionary that has all of `required_keys`. It is not copied."""
    if not isinstance(value, dict):
        raise _wrong(name, "a JSON object", value)
    for key in required_keys:
        if key not in value:
            near = (other for other in islice(value, 50) if meant_key(other, [key]))
            hint = "".join(f"; rename its {other!r}" for other in islice(near, 1))
            raise InputError(f"{name} has no {key!r}{hint}")
    return value


def as_list(value: Any, name: str) -> list[Any]:
    """Returns the items of a list or tuple as a new list."""
    if not isinstance(value, (list, tuple)):
        raise _wrong(name, "a list", value)
    return list(value)


def as_tuple(value: Any, name: str, length: int) -> tuple[Any, ...]:
    """Returns a list or tuple of exactly `length` items as a tuple. The items are not checked."""
    if len(as_list(value, name)) != length:
        raise _wrong(name, f"a list of {length} numbers", value)
    return tuple(value)


def as_text(value: Any, name: str) -> str:
    """Returns a string that is not blank."""
    if not isinstance(value, str) or not value.strip():
        raise _wrong(name, "non-empty text", value)
    return value


def as_file_name(value: Any, name: str) -> str:
    """Returns a string that the operating system accepts as a path. The file need not exist."""
    text = as_text(value, name)
    if text.isascii() and "\0" not in text:
        return text
    with suppress(UnicodeError):
        if b"\0" not in os.fsencode(text):
            return text
    raise _wrong(name, "a possible path", value)


def as_name(value: Any, name: str) -> str:
    """Returns a string, which is empty if the value is None or blank."""
    if not isinstance(value, str | None):
        raise _wrong(name, "text", value)
    return value if value and value.strip() else ""


def as_id(value: Any, name: str) -> str:
    """Returns a whole number or a string as a string, so that 5 and "5" are the same id."""
    if isinstance(value, str):
        return as_text(value, name).strip()
    return str(value if type(value) is int else as_integer(value, name))


def as_switch(value: Any, name: str) -> bool:
    """Returns a boolean that may also be written as 0 or 1. None is false."""
    return bool(value) if isinstance(value, bool | None) else bool(as_integer(value, name))


def as_flag(value: Any, name: str) -> bool:
    """Returns True or False, and accepts nothing in their place."""
    if not isinstance(value, bool):
        raise _wrong(name, "true or false", value)
    return value


def as_number(value: Any, name: str) -> float:
    """Returns a finite number as a float. It may be written as a string, but not as a boolean."""
    if type(value) in _NUMBERS and abs(value) < _LARGEST_NUMBER:
        return float(value)
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not abs(number) < _LARGEST_NUMBER:
        raise _wrong(name, "a finite number", value)
    return number


def as_score(value: Any) -> float | None:
    """Returns the value of a "score" key, which may be None, as a finite number."""
    return None if value is None else as_number(value, "'score'")


def as_integer(value: Any, name: str, minimum: int | None = None) -> int:
    """Returns a whole number of at least `minimum`. It may be written as 5, 5.0 or "5"."""
    number = as_number(value, name)
    if not number.is_integer():
        raise _wrong(name, "a whole number", value)
    if minimum is not None and number < minimum:
        raise _wrong(name, f"at least {minimum}", value)
    return int(number)


def as_index(value: Any, name: str, count: int, of: str) -> int:
    """Returns an index from 0 to `count` - 1. `of` names the indexed things, such as "objects"."""
    index = value if type(value) is int and abs(value) < count else as_integer(value, name)
    if not 0 <= index < count:
        raise InputError(f"{name} is {index}, but there are {count} {of}, numbered from 0")
    return index


def as_box(value: Any, name: str) -> tuple[float, float, float, float]:
    """Returns the corners x1, y1, x2, y2 as floats. A box may be empty, but not reversed."""
    if type(value) in (list, tuple) and len(value) == 4 and _NUMBERS.issuperset(map(type, value)):
        x1, y1, x2, y2 = value
        largest = _LARGEST_NUMBER
        if -largest < x1 <= x2 < largest and -largest < y1 <= y2 < largest:
            return float(x1), float(y1), float(x2), float(y2)
    if len(as_list(value, name)) != 4:
        raise _wrong(name, "four numbers", value)
    x1, y1, x2, y2 = (as_number(corner, f"each corner of {name}") for corner in value)
    if x2 < x1 or y2 < y1:
        hint = f"; {SIZE_FOR_CORNERS}" if min(x2, y2) > 0 else ""
        corners = f"x1, y1, x2, y2 = {x1:g}, {y1:g}, {x2:g}, {y2:g}"
        raise InputError(f"{name} is reversed: {corners}{hint}")
    return x1, y1, x2, y2
