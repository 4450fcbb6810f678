"""Counts triplets and pairs of labels in annotations, for frequency priors and debiasing."""

from collections.abc import Iterable, Iterator

import numpy as np

from sgg_d2.data.annotations import Annotations, Record
from sgg_d2.data.records import GraphTable, pack
from sgg_d2.structures.statistics import (
    Cooccurrences,
    LabelPairCounts,
    SparseLabelPairCounts,
    TripletCounts,
    is_too_large_for_dense,
)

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
    annotations: Annotations,
    *,
    overlap_only: bool,
    annotated_are_background: bool = True,
    where_related: bool = False,
) -> LabelPairCounts:
    """Counts how often each ordered pair of classes has each predicate.

    Args:
        annotations: a data set with C classes and K predicates.
        overlap_only: leave out pairs whose boxes are apart.
        annotated_are_background: count every candidate pair as background, as the published
            frequency bias does, and not only those without a relation.
        where_related: count a pair as background only if its image has a relation between its two
            labels, as GPS-Net does.

    Returns:
        (C + 1, C + 1, K + 1) counts with background last on each axis. Background counts start
        at 1, so that no pair of labels is without any. Past `MAX_DENSE_ENTRIES` they are not an
        array, but `SparseLabelPairCounts`.
    """
    num_labels = len(annotations.vocabulary.classes) + 1
    shape = num_labels, num_labels, len(annotations.vocabulary.predicates) + 1
    table = pack(annotations.records).table
    batches = _seen_entries(table, shape, overlap_only, annotated_are_background, where_related)
    if is_too_large_for_dense(shape):
        return SparseLabelPairCounts(shape, *_tally(batches))
    counts = np.zeros(shape, dtype=np.int64)
    counts[..., -1] = 1
    for positions in batches:
        np.add.at(counts.reshape(-1), positions, 1)
    return counts


def _seen_entries(
    table: GraphTable,
    shape: tuple[int, ...],
    overlap_only: bool,
    annotated_are_background: bool,
    where_related: bool,
) -> Iterator[np.ndarray]:
    """Yields, in batches, the place in the flattened counts of each relation and candidate pair."""
    num_labels, _, width = shape
    for batch in _batches_by_size(table):
        labels = batch.labels.reshape(len(batch), -1).astype(np.int64)
        label_pairs = labels[:, :, None] * num_labels + labels[:, None]
        rows, depth = _counted_relations(batch, overlap_only)
        candidates = np.tile(~np.eye(labels.shape[1], dtype=bool), (len(batch), 1, 1))
        if depth is not None:
            overlapping = candidates & (depth > 0)
            candidates = np.where(overlapping.any((1, 2), keepdims=True), overlapping, candidates)
        candidates[np.bincount(rows[0], minlength=len(batch)) == 0] = False
        if not annotated_are_background:
            candidates[tuple(rows[:3])] = False
        if where_related:
            in_image = label_pairs + np.arange(len(batch))[:, None, None] * num_labels**2
            candidates &= np.isin(in_image, in_image[tuple(rows[:3])])
        yield label_pairs[tuple(rows[:3])] * width + rows[3]
        yield label_pairs[candidates] * width + width - 1


def _counted_relations(
    batch: GraphTable, overlap_only: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Finds the relations that count in I images of N objects each.

    Returns:
        Their (4, R) image, subject, object and predicate; and with `overlap_only`, the
        `_overlap_depth` of the boxes.
    """
    rows = np.vstack([np.arange(len(batch)).repeat(batch.num_relations), batch.relations.T])
    if not overlap_only:
        return rows, None
    depth = _overlap_depth(batch.boxes_for_overlap.reshape(len(batch), -1, 4))
    # As published, touching is enough for a relation but not for a candidate pair.
    return rows[:, depth[tuple(rows[:3])] > -1], depth


def count_cooccurrences(annotations: Annotations, *, overlap_only: bool) -> Cooccurrences:
    """Counts what is found together in the images that `count_label_pairs` counts.

    Those have a relation, and with `overlap_only` one between boxes that touch.
    """
    names = annotations.vocabulary
    classes, predicates = (
        np.zeros((len(x), len(x)), np.int64) for x in (names.classes, names.predicates)
    )
    images_per_class, objects_per_class = np.zeros((2, len(classes)), np.int64)
    triplets = [np.empty((0, 3), np.int64)]
    for batch in _batches_by_size(pack(annotations.records).table):
        (images, subjects, objects, kinds), _ = _counted_relations(batch, overlap_only)
        labels = batch.labels.reshape(len(batch), -1)
        triplets.append(np.column_stack([labels[images, subjects], kinds, labels[images, objects]]))
        kept, starts = np.unique(images, return_index=True)
        for of_objects, of_relations in zip(labels[kept], np.split(kinds, starts)[1:], strict=True):
            present, counts = _add_image(classes, of_objects)
            images_per_class[present] += 1
            objects_per_class[present] += counts
            _add_image(predicates, of_relations)
    counted = TripletCounts(*np.unique(np.concatenate(triplets), axis=0, return_counts=True))
    return Cooccurrences(classes, images_per_class, objects_per_class, predicates, counted)


def _add_image(together: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Adds 1 to an (L, L) table for any two of an image's labels. Returns them, with counts."""
    present, counts = np.unique(labels, return_counts=True)
    together[np.ix_(present, present)] += 1
    together[present, present] -= counts == 1
    return present, counts


def _tally(batches: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct numbers of all batches, ascending, and how often each occurs."""
    numbers: np.ndarray = np.empty(0, np.int64)
    counts: np.ndarray = np.empty(0, np.int64)
    remaining = iter(batches)
    # As much is gathered as is held already, so that sorting again and again stays cheap.
    while waiting := _take(remaining, max(len(numbers), _PAIRS_AT_ONCE)):
        joined = np.concatenate([numbers, *waiting])
        weights = np.pad(counts, (0, len(joined) - len(counts)), constant_values=1)
        numbers, places = np.unique(joined, return_inverse=True)
        counts = np.bincount(places, weights).astype(np.int64)
    return numbers, counts


def _take(batches: Iterator[np.ndarray], size: int) -> list[np.ndarray]:
    """Takes batches until they have `size` numbers together, or none is left."""
    taken = []
    while size > 0 and (batch := next(batches, None)) is not None:
        taken.append(batch)
        size -= len(batch)
    return taken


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
