"""A predicted record as arrays, beside the annotations of its image."""

from dataclasses import dataclass

import numpy as np

from sgg_d2.data.annotations import Record, record_arrays
from sgg_d2.errors import InputError
from sgg_d2.evaluation.arrays import Objects
from sgg_d2.structures import GraphRelation, SceneGraph, Task, Vocabulary

# Formats differ by a pixel in the far corner, and scaling a box there and back rounds it.
BOX_TOLERANCE = 1.01
_NO_LABEL = -1


@dataclass(frozen=True)
class Listing:
    """What a model lists for one image.

    Attributes:
        gt: the annotated objects.
        relations: (M, 3) annotated subject index, object index and predicate.
        detected: the predicted objects, as they are listed.
        positions: (N,) the index of each in `objects`.
        objects: what `ranked` indexes. Where boxes are given, these are numbered as `gt` is,
            and any that are not annotated come last.
        ranked: (R, 3) predicted relations, best first.
        scores: (R,), or None if the record has none.
    """

    gt: Objects
    relations: np.ndarray
    detected: Objects
    positions: np.ndarray
    objects: Objects
    ranked: np.ndarray
    scores: np.ndarray | None

    @classmethod
    def of(cls, graph: SceneGraph, truth: Record, vocabulary: Vocabulary, task: Task) -> "Listing":
        boxes, labels, relations = record_arrays(truth)
        gt = Objects.annotated(boxes, labels)
        detected = objects = _read_objects(graph, vocabulary, task)
        positions = np.arange(len(graph.objects))
        if task.boxes_given:
            positions = _find_positions(detected, gt, task)
            objects = _renumber(detected, positions, gt, task)
        ranked, scores = _rank(graph.relations, vocabulary)
        ranked[:, :2] = positions[ranked[:, :2]]
        return cls(gt, relations, detected, positions, objects, ranked, scores)


def corner_distances(objects: Objects, others: Objects) -> np.ndarray:
    """(N, G) the largest difference in any coordinate."""
    return np.abs(objects.boxes[:, None] - others.boxes).max(axis=2)


def _read_objects(graph: SceneGraph, vocabulary: Vocabulary, task: Task) -> Objects:
    labels = np.full(len(graph.objects), _NO_LABEL)
    for position, item in enumerate(graph.objects):
        if item.label is not None:
            [labels[position]] = vocabulary.class_indices([item.label])
        elif not task.labels_given:
            raise InputError(f"object {position}: has no 'label', which {task.value} needs")
    boxes = np.array([item.box for item in graph.objects], np.float32).reshape(-1, 4)
    scores = [1 if item.score is None else item.score for item in graph.objects]
    return Objects(boxes, labels, np.array(scores, np.float32))


def _rank(
    relations: list[GraphRelation], vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray | None]:
    rows = np.empty((len(relations), 3), np.int64)
    rows[:, 0] = [each.subject for each in relations]
    rows[:, 1] = [each.object for each in relations]
    rows[:, 2] = vocabulary.predicate_indices(each.predicate for each in relations)
    scores = np.array([each.score for each in relations], float)
    is_missing = np.isnan(scores)
    if not is_missing.any():
        order = np.argsort(-scores, kind="stable")
        return rows[order], scores[order]
    if not is_missing.all():
        raise InputError(f"relation {is_missing.argmax()}: has no 'score', though others have one")
    return rows, None


def _find_positions(detected: Objects, gt: Objects, task: Task) -> np.ndarray:
    """Pairs predicted objects off with the annotated ones that they are copies of."""
    distances = corner_distances(detected, gt)
    label_differs = (detected.labels[:, None] != gt.labels) & (detected.labels[:, None] >= 0)
    is_copy = (distances <= BOX_TOLERANCE) & ~(label_differs & task.labels_given)
    if len(detected.boxes) == len(gt.boxes) and is_copy.diagonal().all():
        return np.arange(len(gt.boxes))
    rows, columns = np.nonzero(is_copy)
    # Annotations repeat boxes, and then only the label can tell which one is meant.
    order = np.lexsort((label_differs[is_copy], distances[is_copy]))
    positions = np.full(len(detected.boxes), -1)
    for row, column in zip(rows[order], columns[order], strict=True):
        if positions[row] < 0 and column not in positions:
            positions[row] = column
    is_stray = positions < 0
    positions[is_stray] = len(gt.boxes) + np.arange(is_stray.sum())
    return positions


def _renumber(detected: Objects, positions: np.ndarray, gt: Objects, task: Task) -> Objects:
    is_stray = positions >= len(gt.boxes)
    columns = [np.concatenate([a, b[is_stray]]) for a, b in zip(gt, detected, strict=True)]
    if not task.labels_given:
        for column, predicted in zip(columns, detected, strict=True):
            column[positions] = predicted
    return Objects(*columns)
