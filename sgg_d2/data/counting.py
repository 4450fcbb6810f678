"""Counts triplets and pairs of labels in annotations, for frequency priors and debiasing."""

from collections.abc import Iterable, Iterator

import numpy as np

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.records import GraphTable, pack
from sgg_d2.structures.statistics import TripletCounts

_PAIRS_AT_ONCE = 2**18


def count_triplets(records: Iterable[Record]) -> TripletCounts:
    """Counts how often each (subject class, predicate, object class) is annotated."""
    table = pack(records).table
    ends = table.relations[:, :2] + table.object_starts[:-1].repeat(table.num_relations)[:, None]
    columns = table.labels[ends[:, 0]], table.relations[:, 2], table.labels[ends[:, 1]]
    shape = [int(column.max(initial=0)) + 1 for column in columns]
    keys, counts = np.unique(np.ravel_multi_index(columns, shape), return_counts=True)
    return TripletCounts(np.column_stack(np.unravel_index(keys, shape)), counts)


def count_related_images(records: Iterable[Record]) -> int:
    """Counts the images that have at least one relation."""
    return int(np.count_nonzero(pack(records).table.num_relations))


def count_object_pairs(records: Iterable[Record], limit: int) -> int:
    """Counts the ordered pairs of objects in images with a relation, at most `limit` an image."""
    table = pack(records).table
    sizes = table.num_objects[table.num_relations > 0].astype(np.int64)
    return int(np.minimum(sizes * (sizes - 1), limit).sum())


def count_label_pairs(
    annotations: Annotations, *, overlap_only: bool, annotated_are_background: bool = True
) -> np.ndarray:
    """Counts how often each ordered pair of classes has each predicate.

    Args:
        annotations: a data set with C classes and K predicates.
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
    background = np.ones(num_labels * num_labels, dtype=np.int64)
    for batch in _batches_by_size(pack(annotations.records).table):
        labels = batch.labels.reshape(len(batch), -1).astype(np.int64)
        label_pairs = labels[:, :, None] * num_labels + labels[:, None]
        # Each relation's image, subject, object and predicate.
        rows = np.vstack([np.arange(len(batch)).repeat(batch.num_relations), batch.relations.T])
        candidates = np.tile(~np.eye(labels.shape[1], dtype=bool), (len(batch), 1, 1))
        if overlap_only:
            depth = _overlap_depth(batch.boxes_for_overlap.reshape(len(batch), -1, 4))
            # As published, touching is enough for a relation but not for a candidate pair.
            rows = rows[:, depth[tuple(rows[:3])] > -1]
            overlapping = candidates & (depth > 0)
            candidates = np.where(overlapping.any((1, 2), keepdims=True), overlapping, candidates)
        candidates[np.bincount(rows[0], minlength=len(batch)) == 0] = False
        if not annotated_are_background:
            candidates[tuple(rows[:3])] = False
        np.add.at(counts.reshape(len(background), -1), (label_pairs[tuple(rows[:3])], rows[3]), 1)
        np.add.at(background, label_pairs[candidates], 1)
    counts[..., -1] = background.reshape(num_labels, num_labels)
    return counts


def _batches_by_size(table: GraphTable) -> Iterator[GraphTable]:
    """Yields the images that have a relation, in batches with one number of objects an image."""
    sizes = np.where(table.num_relations > 0, table.num_objects, 0)
    for size in np.unique(sizes[sizes > 0]).tolist():
        images, step = np.flatnonzero(sizes == size), max(_PAIRS_AT_ONCE // size**2, 1)
        for start in range(0, len(images), step):
            yield table.take(images[start : start + step])


def _overlap_depth(boxes: np.ndarray) -> np.ndarray:
    """Returns the (I, N, N) shorter sides of the overlaps of (I, N, 4) boxes, negative if apart."""
    x1, y1, x2, y2 = np.moveaxis(boxes.astype(np.float32), 2, 0)
    width, height = (
        np.minimum(far[:, :, None], far[:, None]) - np.maximum(near[:, :, None], near[:, None])
        for near, far in ((x1, x2), (y1, y2))
    )
    return np.minimum(width, height)
