"""Statistics of annotations."""

from collections.abc import Iterable

import numpy as np

from sgg_d2.data.annotations import Annotations, Record, record_arrays
from sgg_d2.structures.statistics import TripletCounts
from sgg_d2.utils.progress import progress


def count_triplets(records: Iterable[Record]) -> TripletCounts:
    rows = [
        (record["annotations"][s]["category_id"], p, record["annotations"][o]["category_id"])
        for record in records
        for s, o, p in record.get("relations", [])
    ]
    table = np.array(rows, dtype=np.int64).reshape(-1, 3)
    return TripletCounts(*np.unique(table, axis=0, return_counts=True))


def count_label_pairs(
    annotations: Annotations, *, overlap_only: bool, annotated_are_background: bool = True
) -> np.ndarray:
    """How often each ordered pair of labels has each predicate.

    Args:
        overlap_only: leave out pairs whose boxes are apart.
        annotated_are_background: count every candidate pair as background, as the published
            frequency bias does, and not only those without a relation.

    Returns:
        (C + 1, C + 1, K + 1) counts with background last on each axis. Background counts start
        at 1, so that no pair of labels is without any.
    """
    num_labels = len(annotations.vocabulary.classes) + 1
    num_predicates = len(annotations.vocabulary.predicates)
    counts = np.zeros((num_labels, num_labels, num_predicates + 1), dtype=np.int64)
    counts[..., -1] = 1
    for record in progress(annotations.records, "Counting label pairs", unit="image"):
        boxes, labels, relations = record_arrays(record)
        candidates = ~np.eye(len(labels), dtype=bool)
        if overlap_only:
            depth = _overlap_depth(record.get("overlap_boxes", boxes))
            # As published, touching is enough for a relation but not for a candidate pair.
            relations = relations[depth[relations[:, 0], relations[:, 1]] > -1]
            if (overlapping := candidates & (depth > 0)).any():
                candidates = overlapping
        if len(relations) == 0:
            continue
        subjects, objects, predicates = relations.T
        if not annotated_are_background:
            candidates[subjects, objects] = False
        np.add.at(counts, (labels[subjects], labels[objects], predicates), 1)
        np.add.at(counts, (*labels[np.argwhere(candidates)].T, -1), 1)
    return counts


def _overlap_depth(boxes: np.ndarray) -> np.ndarray:
    """(N, N) the shorter side of each intersection of (N, 4) boxes; negative if apart."""
    top_left = np.maximum(boxes[:, None, :2], boxes[None, :, :2])
    bottom_right = np.minimum(boxes[:, None, 2:], boxes[None, :, 2:])
    return (bottom_right - top_left).min(axis=2)
