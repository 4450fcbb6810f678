"""The kinds of rule that a setting can be held to. `ranges.py` gives one to each key."""

import math
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils import checks

# What torch's int64 and float32 can hold.
_LARGEST_WHOLE, _LARGEST_NUMBER = 2**63 - 1, 3e38


@dataclass(frozen=True)
class Rule:
    """What the value of a key has to be.

    Attributes:
        expected: completes the sentence "The key must be ...".
        allows: says whether a value, which may be of any type, is such a one.
    """

    expected: str
    allows: Callable[[Any], bool]

    def check(self, key: str, value: Any) -> None:
        """Raises an `InputError` that names the key, unless the value is allowed."""
        if not self.allows(value):
            raise InputError(f"{key} must be {self.expected}, not {reprlib.repr(value)}")

    def or_else(self, special: object, meaning: str) -> "Rule":
        """Returns a rule that also allows one special value, such as -1 for "all"."""
        expected = f"{self.expected}, or {special!r} for {meaning}"
        return Rule(expected, lambda value: value == special or self.allows(value))

    def such_that(self, expected: str, holds: Callable[[Any], bool]) -> "Rule":
        """Returns a narrower rule. `holds` is asked only about values that this one allows."""
        return Rule(expected, lambda value: self.allows(value) and holds(value))


class OneOf(Rule):
    """Allows the given names.

    Args:
        names: the names, or a function that lists them as they are at the time of the check.
    """

    def __init__(self, names: Iterable[str] | Callable[[], Iterable[str]]) -> None:
        self._names = names if callable(names) else lambda: names
        super().__init__("a known name", lambda value: value in list(self._names()))

    def check(self, key: str, value: Any) -> None:
        if not self.allows(value):
            raise unknown_name(key, str(value), self._names())


class AcceptedBy(Rule):
    """Allows the values for which a function raises no `InputError`, and passes on its message."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function
        super().__init__("valid", partial(_is_accepted, function))

    def check(self, key: str, value: Any) -> None:
        with located(key):
            self._function(value)


def registered_in(registry: Iterable[tuple[str, Any]], *others: str) -> OneOf:
    """Allows the names in a registry, also those that are added later, and `others`."""
    return OneOf(lambda: [*(name for name, _ in registry), *others])


def number(expected: str, holds: Callable[[Any], bool] = lambda value: True) -> Rule:
    """Allows the finite numbers for which `holds` is true."""
    return Rule(expected, lambda x: _is_a(Real, x) and abs(x) <= _LARGEST_NUMBER and holds(x))


def whole(least: int, most: int = _LARGEST_WHOLE) -> Rule:
    """Allows the whole numbers from `least` to `most`."""
    expected = "positive" if least == 1 else f"{least} or more"
    if most < _LARGEST_WHOLE:
        expected = f"{'positive and at most' if least == 1 else f'from {least} to'} {most:,}"
    return Rule(expected, lambda value: _is_a(Integral, value) and least <= value <= most)


def list_of(expected: str, item: Rule, least: int = 0, most: float = math.inf) -> Rule:
    """Allows lists and tuples of `least` to `most` items, each of which follows `item`."""

    def allows(value: Any) -> bool:
        is_list = isinstance(value, list | tuple)
        return is_list and least <= len(value) <= most and all(map(item.allows, value))

    return Rule(expected, allows)


def by_key(table: Mapping[str, Mapping[str, Rule]]) -> dict[str, Rule]:
    """Spells out a table of groups, such as {"SOLVER": {"GAMMA BASE_LR": rule}}, by dotted key."""
    return {
        f"{group}.{name}".lstrip("."): rule
        for group, rules in table.items()
        for names, rule in rules.items()
        for name in names.split()
    }


def _is_a(kind: type, value: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_accepted(function: Callable[[Any], object], value: Any) -> bool:
    try:
        function(value)
    except InputError:
        return False
    return True


def _is_path(value: Any) -> bool:
    is_file_name = _is_accepted(partial(checks.as_file_name, name="a path"), value)
    # A tilde that is left over names no user, and would become a folder's name.
    return is_file_name and not os.path.expanduser(value).startswith("~")


ANY = Rule("anything", lambda value: True)
TEXT = Rule("text", lambda value: isinstance(value, str))
NAME = TEXT.such_that("a name", lambda value: bool(value.strip()))
NAMES = list_of("a list of names", NAME)
SOME_NAMES = list_of("a list of at least one name", NAME, least=1)

NUMBER = number("a finite number")
POSITIVE = number("positive and finite", lambda value: value > 0)
NOT_NEGATIVE = number("0 or more, and finite", lambda value: value >= 0)
FRACTION = number("between 0 and 1", lambda value: 0 <= value <= 1)
BELOW_ONE = number("at least 0 and below 1", lambda value: 0 <= value < 1)

COUNT = whole(1)
COUNT_OR_ZERO = whole(0)
# Sizes of layers. The limits are far past any use, so they stop only a slip of the keyboard.
WIDTH = whole(1, 100_000)
DEPTH = whole(0, 1_000)
RESOLUTION = whole(1, 1_000)

# A leading "~" is expanded in every key that has one of these rules.
PATH = Rule("a path (write ./~name for a file whose name starts with ~)", _is_path)
OPTIONAL_PATH = PATH.or_else("", "none")
PATHS = list_of("a list of names or paths", PATH)
PATH_RULES = (PATH, OPTIONAL_PATH, PATHS)
