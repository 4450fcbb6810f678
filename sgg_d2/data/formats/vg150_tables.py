"""The arrays of VG150's HDF5 file: its splits, and its graphs in pixels of their images."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sgg_d2.data.formats import hdf5
from sgg_d2.data.table import GraphTable, runs, starts_of
from sgg_d2.errors import InputError
from sgg_d2.limits import MAX_OBJECTS_PER_RECORD
from sgg_d2.structures import Vocabulary

NUM_VALIDATION_IMAGES = 5000
_STORED_LONG_SIDE = 1024
_TRAIN, _VAL, _TEST = 0, 1, 2
UNUSED = "unused"  # The rows that the standard splits leave out.
_PER_IMAGE = ("split", "img_to_first_box", "img_to_last_box", "img_to_first_rel", "img_to_last_rel")
_COLUMNS = dict.fromkeys(_PER_IMAGE, 1) | {
    "boxes_1024": 4,
    "labels": 1,
    "relationships": 2,
    "predicates": 1,
}
_EQUALLY_LONG = (_PER_IMAGE, ("boxes_1024", "labels"), ("relationships", "predicates"))
_Tables = dict[str, np.ndarray]
# Takes whether each row is wrong, where each image's rows start, and what is wrong.
_Refuse = Callable[[np.ndarray, np.ndarray | None, str], None]


def read_tables(path: Path) -> _Tables:
    tables = hdf5.read_tables(path, _COLUMNS)
    for keys in _EQUALLY_LONG:
        if len({len(tables[key]) for key in keys}) > 1:
            raise InputError(f"{path}: the tables {', '.join(keys)} differ in length")
    return {key: table[:, 0] if _COLUMNS[key] == 1 else table for key, table in tables.items()}


def rows_by_split(tables: _Tables, require_relations: bool, num_val: int | None) -> _Tables:
    usable = (tables["img_to_first_box"] >= 0) & np.isin(tables["split"], (_TRAIN, _VAL, _TEST))
    if require_relations:
        usable &= tables["img_to_first_rel"] >= 0
    train, val, test = (
        np.flatnonzero(usable & (tables["split"] == code)) for code in (_TRAIN, _VAL, _TEST)
    )
    if len(val) == 0:  # As in the standard file; some copies mark their own validation images.
        if num_val is None:  # The standard number would leave a small data set nothing to train on.
            num_val = min(NUM_VALIDATION_IMAGES, len(train) // 10)
        val, train = train[:num_val], train[num_val:]
    return {"train": train, "val": val, "test": test, UNUSED: np.flatnonzero(~usable)}


def tabulate(
    tables: _Tables, rows: np.ndarray, sizes: np.ndarray, names: Vocabulary, refuse: _Refuse
) -> GraphTable:
    """The graphs of (I,) rows, whose images have (I, 2) widths and heights."""
    first_box, num_boxes = _spans(tables, "box", rows, len(tables["labels"]), refuse)
    first_edge, num_edges = _spans(tables, "rel", rows, len(tables["predicates"]), refuse)
    limit = MAX_OBJECTS_PER_RECORD
    refuse(num_boxes > limit, None, f"has more objects than the limit of {limit:,}")
    objects, edges = runs(first_box, num_boxes), runs(first_edge, num_edges)
    box_starts, edge_starts = starts_of(num_boxes), starts_of(num_edges)

    pairs = tables["relationships"][edges].astype(np.int64) - first_box.repeat(num_edges)[:, None]
    labels = tables["labels"][objects].astype(np.int64) - 1
    predicates = tables["predicates"][edges].astype(np.int64) - 1
    stored = tables["boxes_1024"][objects]
    num_own = num_boxes.repeat(num_edges)[:, None]
    for values, end, starts, problem in (
        (pairs, num_own, edge_starts, "a relation ends outside the image's own boxes"),
        (labels, len(names.classes), box_starts, "a label is not in the dictionary"),
        (predicates, len(names.predicates), edge_starts, "a predicate is not in the dictionary"),
        (stored[:, 2:], np.inf, box_starts, "a box has a negative size"),
    ):
        refuse((values < 0) | (values >= end), starts, problem)

    corners, sizes = _corners(stored), sizes.repeat(num_boxes, axis=0)
    long_sides = np.maximum(sizes[:, :1], sizes[:, 1:]).astype(corners.dtype)
    boxes = (corners * long_sides / _STORED_LONG_SIDE).astype(np.float32)
    np.clip(boxes, 0, np.tile((sizes - 1).astype(np.float32), 2), out=boxes)
    relations = np.column_stack([pairs, predicates]).astype(np.int32)
    # The published frequency prior decides overlap on the stored boxes, not the clipped ones.
    unclipped = corners.astype(np.float32)
    return GraphTable(boxes, labels.astype(np.int32), relations, box_starts, edge_starts, unclipped)


def _spans(
    tables: _Tables, kind: str, rows: np.ndarray, num_items: int, refuse: _Refuse
) -> tuple[np.ndarray, np.ndarray]:
    """(I,) each image's first item, and (I,) how many it has."""
    first, last = (tables[f"img_to_{end}_{kind}"][rows] for end in ("first", "last"))
    is_outside = (first >= 0) & ((last < first) | (last >= num_items))
    problem = f"img_to_last_{kind} must be from img_to_first_{kind} to {num_items - 1}"
    refuse(is_outside, None, problem)
    is_empty = first < 0
    first, last = (np.where(is_empty, 0, each).astype(np.int64) for each in (first, last))
    return first, np.where(is_empty, 0, last - first + 1)


def _corners(stored: np.ndarray) -> np.ndarray:
    """Of (B, 4) centres and sizes."""
    centers, sizes = np.hsplit(stored, 2)
    top_left = centers - sizes / 2
    if centers.dtype.kind != "f":  # Integer arithmetic is part of the standard.
        top_left = np.trunc(top_left)
    return np.hstack([top_left, top_left + sizes])
