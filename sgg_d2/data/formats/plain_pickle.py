"""Reads a pickle of plain values and NumPy arrays of numbers, and refuses any other.

A pickle is a program for a stack machine, and Python's own machine calls whatever that names. Even
with its imports restricted, a few bytes make it allocate gigabytes. This module is therefore a
machine of its own, with only the instructions that build values. It imports and calls nothing that
the file names, and keeps account of the memory that the file asks for.
"""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.errors import InputError, check_limit, located
from sgg_d2.utils.progress import progress

MAX_PICKLE_BYTES = 500_000_000
# The values may take so many times the file's size, within a floor and a ceiling.
_GROWTH, _LEAST_MEMORY, _MOST_MEMORY = 64, 2_000_000, 4_000_000_000
_MAX_DEPTH, _MAX_DIMENSIONS = 32, 8
# Roughly the bytes of a reference, of a value without its text, and of a dictionary.
_REFERENCE, _VALUE, _DICTIONARY = 16, 64, 240
_BYTES_BETWEEN_CHECKS = 1 << 16


@dataclass(slots=True)
class _NumberType:
    """Stands for a `numpy.dtype`, whose byte order a pickle gives in a second step."""

    dtype: np.dtype


@dataclass(slots=True, repr=False)
class PickledArray:
    """A NumPy array of numbers, which is decoded only if it is asked for."""

    content: bytes = b""
    dtype: Any = "f8"
    shape: tuple[int, ...] = (0,)
    order: Any = "C"

    def tolist(self) -> Any:
        """Returns the numbers as nested lists."""
        flat = np.frombuffer(self.content, self.dtype)
        return flat.reshape(self.shape, order=self.order).tolist()

    def fill(self, content: Any, kind: _NumberType, shape: Any, order: Any) -> "PickledArray":
        """Takes the array's parts from the file, and checks them against each other."""
        if type(content) is str:  # Python 2 had no other type for bytes.
            content = content.encode("latin-1")
        is_shape = len(shape) <= _MAX_DIMENSIONS and all(
            type(length) is int and 0 <= length <= MAX_PICKLE_BYTES for length in shape
        )
        if not is_shape or type(content) is not bytes or order not in ("C", "F"):
            raise ValueError("not an array")
        if math.prod(shape) * kind.dtype.itemsize != len(content):
            raise InputError(f"is damaged: an array of the shape {shape} has {len(content)} bytes")
        self.content, self.dtype, self.shape, self.order = content, kind.dtype, tuple(shape), order
        return self

    def __repr__(self) -> str:
        return f"an array of the shape {self.shape}"


def _number_type(code: str, *_: Any) -> _NumberType:
    if not re.fullmatch("b1|[iu][1248]|f[248]", code):
        raise InputError(f"has NumPy values of the type {code[:20]!r}, and only numbers are read")
    return _NumberType(np.dtype(code))


def _encode(text: str, encoding: str) -> bytes:
    """Undoes the way in which protocol 2 stores bytes."""
    if encoding != "latin1":
        raise ValueError("not bytes")
    return text.encode("latin-1")


# What stands in for each name that a pickle may use. NumPy 2 renamed `core` to `_core`.
_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _number_type,
    "numpy.ndarray": lambda: PickledArray(),
    "numpy.core.multiarray._reconstruct": lambda kind, shape, code: PickledArray(),
    "numpy.core.multiarray.scalar": lambda kind, content: (
        PickledArray().fill(content, kind, (), "C").tolist()
    ),
    "numpy.core.numeric._frombuffer": lambda *parts: PickledArray().fill(*parts),
    "_codecs.encode": _encode,
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": lambda: {},
}


def _stand_in(module: str, name: str) -> Callable[..., Any]:
    if type(module) is not str or type(name) is not str:
        raise TypeError("not a name")
    stated = f"{module[:60]}.{name[:60]}"
    usual = stated.replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
    if usual not in _STAND_INS:
        raise InputError(
            f"refers to {stated!r}, which could run code; "
            "only plain values and NumPy arrays of numbers are read"
        )
    return _STAND_INS[usual]


# The instructions, as `pickletools` documents them. These are followed by a number of this layout.
_OPERANDS = {
    ord(code): struct.Struct(layout)
    for layout, codes in {
        "B": "hqKUC\x80\x8a\x8c",
        "<H": "M",
        "<i": "J",
        "<I": "jrXTB",
        "<Q": "\x8d\x8e\x95\x96",
        ">d": "G",
    }.items()
    for code in codes
}
_GET, _PUT, _NUMBER = frozenset(b"hj"), frozenset(b"qr"), frozenset(b"KMJG")
_MEMOIZE, _MARK, _STOP, _GLOBAL = b"\x94(.c"
_HINTS = frozenset(b"\x80\x95")  # The protocol and the length of a frame, which change nothing.
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False, ord(")"): ()}
# For these the number is the length of the bytes that follow it.
_DECODERS: dict[int, Callable[[bytes], Any]] = {
    **dict.fromkeys(b"X\x8c\x8d", lambda raw: raw.decode("utf-8", "surrogatepass")),
    **dict.fromkeys(b"UT", lambda raw: raw.decode("latin-1")),
    **dict.fromkeys(b"CB\x8e\x96", bytes),
    0x8A: lambda raw: int.from_bytes(raw, "little", signed=True),
}
_EMPTY_DICT, _EMPTY_LIST, _REDUCE, _BUILD, _STACK_GLOBAL = b"}]Rb\x93"
_TUPLE, _APPEND, _SET_ITEM = frozenset(b"\x85\x86\x87t"), frozenset(b"ae"), frozenset(b"su")
# How many values those take from the stack. The rest take all since the last mark.
_NUM_TAKEN = {0x85: 1, 0x86: 2, 0x87: 3, ord("a"): 1, ord("s"): 2}
# What an instruction raises when the values before it are not those that it needs.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, struct.error)


def read_plain_pickle(path: Path) -> Any:
    """Returns the value in a pickle of protocol 2 to 5.

    It is made of None, booleans, numbers, text, bytes, lists, tuples, dictionaries with text for
    keys, and `PickledArray`s.

    Raises:
        InputError: if the file has anything else, is damaged, or would take memory out of
            proportion to its size, even if only once its shared values are written out.
    """
    with located(path):
        if not path.is_file():
            raise InputError("no such file")
        check_limit(path.stat().st_size, MAX_PICKLE_BYTES, "bytes")
        try:
            program = path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None
        if not program.startswith(b"\x80"):
            raise InputError("is not a pickle of protocol 2 to 5")
        machine = _Machine(program)
        with progress(None, f"Loading {path.name}", total=len(program), unit="B") as bar:
            bar.unit_scale = True
            while machine.run(machine.position + _BYTES_BETWEEN_CHECKS):
                bar.update(machine.position - bar.n)
        return machine.result()


class _Machine:
    """Runs the instructions of a pickle that only build values."""

    def __init__(self, program: bytes) -> None:
        self.program, self.position = program, 0
        self.stack: list[Any] = []
        self.marks: list[int] = []  # Where on the stack the open lists of values start.
        self.memo: list[Any] = []  # The values that may be referred to again.
        self.spent = 0
        self.allowance = min(_LEAST_MEMORY + _GROWTH * len(program), _MOST_MEMORY)

    def run(self, end: int) -> bool:
        """Runs the instructions that start before the byte `end`. Returns whether there are more.

        A real file has tens of millions, so the most frequent are dealt with here, without a call.
        """
        program, at, stack, memo, spent = self.program, self.position, self.stack, self.memo, 0
        try:
            while at < end:
                code = program[at]
                at += 1
                spent += _REFERENCE
                if layout := _OPERANDS.get(code):
                    (number,) = layout.unpack_from(program, at)
                    at += layout.size
                    if code in _GET:
                        stack.append(memo[number])
                    elif code in _PUT:
                        if number == 1 and not memo:  # Python 2 counted from 1.
                            memo.append(None)
                        if number == len(memo):
                            memo.append(stack[-1])
                        else:
                            memo[number] = stack[-1]
                    elif code in _NUMBER:
                        stack.append(number)
                        spent += _REFERENCE
                    elif code not in _HINTS:
                        if number > len(program) - at:
                            raise IndexError("past the end")
                        stack.append(_DECODERS[code](program[at : at + number]))
                        at += number
                        spent += _VALUE + number
                elif code == _MEMOIZE:
                    memo.append(stack[-1])
                elif code == _MARK:
                    self.marks.append(len(stack))
                elif code in _CONSTANTS:
                    stack.append(_CONSTANTS[code])
                elif code == _GLOBAL:
                    module, name, _ = program[at : at + 200].decode("latin-1").split("\n", 2)
                    stack.append(_stand_in(module, name))
                    at += len(module) + len(name) + 2
                elif code == _STOP:
                    self._spend(spent)
                    return False
                else:
                    self._combine(code)
        except InputError:
            raise
        except _DAMAGE:
            raise InputError(f"is damaged or cut short at byte {at:,}; copy it again") from None
        self.position = at
        self._spend(spent)
        return True

    def _combine(self, code: int) -> None:
        """Runs an instruction that makes a container or an array, or fills one."""
        stack = self.stack
        if code in _TUPLE:
            stack.append(tuple(self._take(code)))
            self.spent += _VALUE
        elif code == _EMPTY_LIST:
            stack.append([])
            self.spent += _VALUE
        elif code == _EMPTY_DICT:
            stack.append({})
            self.spent += _DICTIONARY
        elif code in _APPEND:
            items = self._take(code)
            stack[-1].extend(items)
        elif code in _SET_ITEM:
            items = self._take(code)
            # Hashing nested tuples can take for ever, and numbers can be chosen to collide.
            if not {str}.issuperset(map(type, keys := items[::2])):
                raise InputError("has a dictionary with a key that is not text")
            stack[-1].update(zip(keys, items[1::2], strict=True))
        elif code == _REDUCE:  # Nothing on the stack can be called but the stand-ins.
            arguments = stack.pop()
            stack[-1] = stack[-1](*arguments[:8])
            self._spend_on(stack[-1], arguments[:2])
        elif code == _BUILD:
            state = stack.pop()
            self._set_state(stack[-1], state)
        elif code == _STACK_GLOBAL:
            stack[-2:] = [_stand_in(stack[-2], stack[-1])]
        else:
            raise InputError(
                f"is damaged, or has more than plain values and NumPy arrays of numbers "
                f"(its instruction {bytes([code])!r} is not read)"
            )

    def _take(self, code: int) -> list[Any]:
        """Removes the values that an instruction works on from the stack, and returns them."""
        start = -_NUM_TAKEN[code] if code in _NUM_TAKEN else self.marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _set_state(self, target: Any, state: Any) -> None:
        if type(target) is _NumberType:
            target.dtype = target.dtype.newbyteorder(">" if state[1] == ">" else "<")
        else:
            _, shape, kind, is_fortran, content = state
            target.fill(content, kind, shape, "F" if is_fortran else "C")
            self._spend_on(target, [content])

    def _spend_on(self, made: Any, sources: Any) -> None:
        """Accounts for a call's result. One text may be turned into bytes any number of times."""
        copied = sum(len(source) for source in sources if type(source) is str)
        self._spend(copied + (_DICTIONARY if type(made) is dict else _VALUE))

    def _spend(self, num_bytes: int) -> None:
        self.spent += num_bytes
        if self.spent > self.allowance:
            raise InputError(
                f"has {len(self.program):,} bytes, but its values would take more than the limit "
                f"of {self.allowance:,} in memory"
            )

    def result(self) -> Any:
        """Returns the finished value, if whoever goes through all of it will come to an end."""
        if len(self.stack) != 1:
            raise InputError("is damaged: it does not hold one value; copy it again")
        self.memo.clear()
        self.spent = 0
        self._spend_on_copy(self.stack, depth=0)
        return self.stack[0]

    def _spend_on_copy(self, values: Any, depth: int) -> None:
        """Accounts for some values as if those that are shared were copied for each use."""
        if depth > _MAX_DEPTH:
            raise InputError(f"has values that hold themselves, or lie over {_MAX_DEPTH} deep")
        size = 2 * _REFERENCE * len(values)
        for value in values:
            kind = type(value)
            if kind is str or kind is bytes:
                size += len(value)
            elif kind is list or kind is tuple:
                self._spend_on_copy(value, depth + 1)
            elif kind is dict:
                self._spend_on_copy(value.values(), depth + 1)
            elif kind is PickledArray:  # Without numbers it may still have any number of rows.
                size += 2 * _REFERENCE * math.prod(length or 1 for length in value.shape)
        self._spend(size)
