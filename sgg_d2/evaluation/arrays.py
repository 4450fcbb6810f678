"""Checks and converts the arrays that a caller passes to a metric.

An error names the argument, and a result never shares memory with the caller's array.
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sgg_d2.errors import InputError

MAX_CUTOFF = 10**9


class Objects(NamedTuple):
    """The objects of one image.

    Attributes:
        boxes: (N, 4) float32 x1, y1, x2, y2.
        labels: (N,) int64.
        scores: (N,) float32.
    """

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    @classmethod
    def annotated(cls, boxes: object, labels: object) -> "Objects":
        """Checks and copies `gt_boxes` and `gt_labels`. Every object gets the score 1."""
        corners = _as_floats(boxes, "gt_boxes", (None, 4))
        count = len(corners)
        return cls(corners, as_integers(labels, "gt_labels", (count,)), np.ones(count, np.float32))

    @classmethod
    def predicted(cls, boxes: object, labels: object, scores: object) -> "Objects":
        """Checks and copies `pred_boxes`, `pred_labels` and `pred_scores`."""
        corners = _as_floats(boxes, "pred_boxes", (None, 4))
        return cls(
            corners,
            as_integers(labels, "pred_labels", (len(corners),)),
            _as_floats(scores, "pred_scores", (len(corners),)),
        )


def check_indices(indices: np.ndarray, name: str, count: int, of: str) -> None:
    """Raises an `InputError` if an index is too large.

    Args:
        indices: non-negative integers of any shape.
        name: the argument that they came from.
        count: how many things they index.
        of: what those things are, in the plural.
    """
    if np.count_nonzero(indices >= count):  # On small arrays, a fraction of the time of `max`.
        largest = indices.max()
        raise InputError(f"{name} refers to {largest}, but there are {count} {of}, numbered from 0")


def as_cutoffs(values: Iterable[int]) -> tuple[int, ...]:
    """Checks the values of K that a metric is asked for, and returns each once, smallest first."""
    listed = list(values) if isinstance(values, Iterable) else [values]
    if not listed or not all(isinstance(k, Integral) and 1 <= k <= MAX_CUTOFF for k in listed):
        raise InputError(f"cutoffs must be whole numbers from 1 to {MAX_CUTOFF:,}, not {values!r}")
    return tuple(sorted(set(map(int, listed))))


def as_relations(value: object, num_objects: int, num_predicates: int) -> np.ndarray:
    """Checks `gt_relations`, and returns (M, 3) int64 subject index, object index and predicate."""
    relations = as_integers(value, "gt_relations", (None, 3))
    check_indices(relations[:, :2], "gt_relations", num_objects, "objects")
    check_indices(relations[:, 2], "gt_relations", num_predicates, "predicates")
    return relations


def as_predicate_scores(value: object, num_pairs: int, num_predicates: int) -> np.ndarray:
    """Checks `pred_predicate_scores`, and returns (num_pairs, num_predicates) float32 scores."""
    name = "pred_predicate_scores"
    scores = _as_numbers(value, name)
    if scores.size and scores.shape[1:] == (num_predicates + 1,):
        raise InputError(
            f"{name} has {num_predicates + 1} columns for {num_predicates} predicates; "
            "drop the background column"
        )
    return _as_floats(scores, name, (num_pairs, num_predicates))


def _as_floats(value: object, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    numbers = _shaped(_as_numbers(value, name), name, shape)
    if numbers.dtype == np.float32:
        floats = numbers.copy()
    else:
        with np.errstate(over="ignore"):
            floats = numbers.astype(np.float32)
    if np.count_nonzero(np.isfinite(floats)) < floats.size:
        raise InputError(f"{name} must be finite, but holds {floats[~np.isfinite(floats)][0]}")
    return floats


def as_integers(value: object, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """Returns an int64 copy of `value`, which must hold whole numbers from 0.

    Args:
        value: anything that NumPy reads as an array of numbers.
        name: the argument that it came from, for errors.
        shape: the shape that it must have. A first size of None allows any number of rows.
    """
    numbers = _shaped(_as_numbers(value, name), name, shape)
    if numbers.dtype.kind == "i" and not np.count_nonzero(numbers < 0):
        return numbers.astype(np.int64)
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    wrong = (integers != numbers) | (integers < 0)
    if wrong.any():
        raise InputError(f"{name} must hold whole numbers from 0, not {numbers[wrong][0]}")
    return integers


def _as_numbers(value: object, name: str) -> np.ndarray:
    if value is None:
        raise InputError(f"{name} is missing")
    try:
        array = np.asarray(_on_host(value) if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:  # Such as ragged lists.
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.size and array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be an array of numbers, not of {array.dtype.name}")
    return array


def _on_host(tensor: Any) -> Any:
    """Makes a tensor of torch, which is not imported here, one that NumPy can read."""
    tensor = tensor.detach().cpu()
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4  # NumPy has no bfloat16.
    return tensor.float() if is_narrow else tensor


def _shaped(array: np.ndarray, name: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """Checks a shape, whose first size may be None for any. Any empty array counts as no rows."""
    rows, *rest = shape
    if array.size == 0 and not rows:
        return np.zeros([size or 0 for size in shape])
    if array.ndim != len(shape) or list(array.shape[1:]) != rest or rows not in (None, len(array)):
        expected = str(shape).replace("None", "n")
        raise InputError(f"{name} must have shape {expected}, not {array.shape}")
    return array
