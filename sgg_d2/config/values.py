"""Gives a setting the type of its key's default, however it was written."""

import ast
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from sgg_d2.errors import InputError
from sgg_d2.utils import checks


def read_value(default: Any, value: Any, key: str) -> Any:
    """Converts a value from a YAML file or a command line, where any value may be text.

    It reads Python literals as yacs does, and then does as `as_type_of`.
    """
    if isinstance(default, str) and isinstance(value, str | Path):
        quoted = _literal(str(value))
        return quoted if isinstance(quoted, str) else str(value)
    if isinstance(value, str):
        value = _literal(value)
    if isinstance(default, tuple | list) and isinstance(value, str):
        value = _unquoted_list(value)
    return as_type_of(default, value, key)


def as_type_of(default: Any, value: Any, key: str) -> Any:
    """Converts a value to the type of `default`, or raises an `InputError` that names the key.

    It takes 1 for 1.0, 1e4 for 10000, and a single item for a list of one. A default of None
    stands for any type, and the items of a list are left to the key's rule.
    """
    if isinstance(default, tuple | list):
        items = value if isinstance(value, tuple | list) else [] if value == "" else [value]
        return type(default)(str(item) if isinstance(item, Path) else item for item in items)
    if default is None or type(value) is type(default):
        return value
    if type(default) is float and type(value) is int:
        return checks.as_number(value, key)
    if type(default) is int and type(value) is float and value.is_integer():
        return int(value)
    expected = "a group of keys" if isinstance(default, CfgNode) else type(default).__name__
    raise InputError(f"{key} must be {expected}, not {reprlib.repr(value)}")


def _unquoted_list(text: str) -> Sequence[Any] | str:
    # A shell takes the quotes out of ["a","b"], after which it is no Python literal.
    if text[:1] + text[-1:] in ("[]", "()"):
        return [_literal(item.strip()) for item in text[1:-1].split(",") if item.strip()]
    return text


def _literal(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
