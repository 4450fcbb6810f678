"""Reads tables of numbers from HDF5 files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from sgg_d2.errors import InputError, check_limit, located

SUFFIXES = (".h5", ".hdf5")

# A small file can declare a table of any size, which would be filled with zeros when it is read.
_MAX_NUMBERS = 500_000_000
# h5py raises each of these for some kind of damage.
_DAMAGE = (OSError, RuntimeError, LookupError, TypeError, ValueError, OverflowError)


def has_table(path: Path, key: str) -> bool:
    """Returns whether an HDF5 file has the key. A file that cannot be read has none."""
    import h5py

    with suppress(*_DAMAGE), h5py.File(path, "r") as file:
        return key in file
    return False


def read_tables(path: Path, columns: Mapping[str, int | None]) -> dict[str, np.ndarray]:
    """Reads two-dimensional tables of finite numbers, or raises an `InputError`.

    Args:
        path: an HDF5 file.
        columns: for the key of each table to read, its number of columns, or None for any.
    """
    import h5py

    with located(path):
        try:
            with h5py.File(path, "r") as file:
                return {key: _read_table(file.get(key), key, columns[key]) for key in columns}
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"is not a whole HDF5 file: {error}") from None


def _read_table(stored: Any, key: str, columns: int | None) -> np.ndarray:
    if getattr(stored, "shape", None) is None:
        raise InputError(f"has no table {key!r}")
    check_limit(max([stored.size, *stored.shape]), _MAX_NUMBERS, f"numbers in {key!r}")
    if stored.dtype.kind in "iuf":
        table = np.atleast_1d(stored[()])
        width = columns or table[:1].size
        if table.size == len(table) * width and np.isfinite(table).all():
            return table.reshape(len(table), width)
    raise InputError(f"the table {key!r} must have {columns or 'only'} finite numbers in each row")
