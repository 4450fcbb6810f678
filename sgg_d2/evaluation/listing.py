"""Converts one record of a file of predictions to arrays, beside its image's annotations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sgg_d2.data.annotations import Record, record_arrays
from sgg_d2.errors import InputError
from sgg_d2.evaluation import matching
from sgg_d2.evaluation.arrays import Objects
from sgg_d2.structures import GraphRelation, SceneGraph, Task, Vocabulary

# Formats differ by a pixel in the far corner, and scaling a box there and back rounds it.
BOX_TOLERANCE = 1.01
_NO_LABEL = -1


@dataclass(frozen=True)
class Listing:
    """The objects and relations that a model lists for one image, and the annotated ones.

    Attributes:
        gt: the annotated objects.
        relations: (M, 3) annotated subject index, object index and predicate.
        detected: the N predicted objects, in the order of the record.
        positions: (N,) the index of each of those in `objects`.
        objects: the objects that `ranked` indexes. Where boxes are given, these are numbered as
            `gt` is, and any that are not annotated come last.
        ranked: (R, 3) predicted subject index, object index and predicate, best first.
        scores: (R,) the scores of those relations, or None if the record has none.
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
        """Converts a predicted graph and its image's annotations.

        Args:
            graph: the prediction.
            truth: the annotations, numbered by `vocabulary`.
            vocabulary: gives the names in `graph` their numbers.
            task: if it gives boxes, predicted objects are matched to the annotated ones.
        """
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

    def above(self, min_score: float | None) -> "Listing":
        """Returns the listing without the predicted relations that score below `min_score`."""
        if min_score is None or self.scores is None:
            return self
        is_kept = self.scores >= min_score
        return replace(self, ranked=self.ranked[is_kept], scores=self.scores[is_kept])

    def count_right_labels(self) -> int:
        """Where boxes are given, returns how many of them the record lists with the right label."""
        is_given = self.positions < len(self.gt.labels)
        is_right = self.detected.labels[is_given] == self.gt.labels[self.positions[is_given]]
        return int(is_right.sum())

    def overlaps(self, ranked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Measures how (R, 3) of the predicted relations overlap the M annotated ones.

        Returns:
            The (R, M) smaller of the subjects' and the objects' IoU, and the (R, M) IoU of the
            boxes that enclose both. They are zero where one of the three labels differs.
        """
        pred, gt, relations = self.objects, self.gt, self.relations
        subjects, objects = (np.ix_(ranked[:, end], relations[:, end]) for end in (0, 1))
        same_label = pred.labels[:, None] == gt.labels
        same_predicate = ranked[:, 2, None] == relations[:, 2]
        agrees = same_label[subjects] & same_label[objects] & same_predicate
        iou = matching.inclusive_iou(pred.boxes, gt.boxes)
        phrases = _enclosing(pred.boxes, ranked), _enclosing(gt.boxes, relations)
        return (
            agrees * np.minimum(iou[subjects], iou[objects]),
            agrees * matching.inclusive_iou(*phrases),
        )

    def on_annotated_objects(self, ranked: np.ndarray) -> np.ndarray:
        """Renumbers (R, 3) of the predicted relations by the annotated objects that theirs copy.

        An object that copies none gets an index past those of the annotated ones.
        """
        return np.column_stack([self._originals[ranked[:, :2]], ranked[:, 2]])

    def count_rows(self, ranked: np.ndarray) -> np.ndarray:
        """Returns (R,) how many annotated relations the pair of each predicted one has."""
        return matching.count_annotations(self.on_annotated_objects(ranked), self.relations)

    @cached_property
    def _originals(self) -> np.ndarray:
        """For each of `objects`, the annotated one with its label and box. Many may share one."""
        same_label = self.objects.labels[:, None] == self.gt.labels
        distances = np.where(same_label, corner_distances(self.objects, self.gt), np.inf)
        is_copy, positions = distances <= BOX_TOLERANCE, np.arange(len(distances))
        if len(positions) == len(self.gt.boxes) and is_copy.diagonal().all():
            return positions
        originals, has_one = len(self.gt.boxes) + positions, is_copy.any(axis=1)
        if has_one.any():
            originals[has_one] = distances[has_one].argmin(axis=1)
        return originals


def corner_distances(objects: Objects, others: Objects) -> np.ndarray:
    """Returns (N, G) the largest difference in any coordinate between N boxes and G others."""
    return np.abs(objects.boxes[:, None] - others.boxes).max(axis=2)


def _enclosing(boxes: np.ndarray, relations: np.ndarray) -> np.ndarray:
    """Returns (R, 4) the box around the subject and the object of each relation."""
    ends = boxes[relations[:, :2]]
    return np.hstack([ends[..., :2].min(axis=1), ends[..., 2:].max(axis=1)])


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
    """Returns (R, 3) relations, best first, and their scores. Without scores the order stays."""
    rows = np.empty((len(relations), 3), np.int64)
    rows[:, 0] = [relation.subject for relation in relations]
    rows[:, 1] = [relation.object for relation in relations]
    rows[:, 2] = vocabulary.predicate_indices(relation.predicate for relation in relations)
    scores = np.array([relation.score for relation in relations], float)
    is_missing = np.isnan(scores)
    if not is_missing.any():
        order = np.argsort(-scores, kind="stable")
        return rows[order], scores[order]
    if not is_missing.all():
        raise InputError(f"relation {is_missing.argmax()}: has no 'score', though others have one")
    return rows, None


def _find_positions(detected: Objects, gt: Objects, task: Task) -> np.ndarray:
    """Returns (N,) the index of the annotated object that each predicted one is a copy of.

    Those that copy none are numbered after the annotated objects.
    """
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
    is_unannotated = positions < 0
    positions[is_unannotated] = len(gt.boxes) + np.arange(is_unannotated.sum())
    return positions


def _renumber(detected: Objects, positions: np.ndarray, gt: Objects, task: Task) -> Objects:
    """Returns the objects in annotated order, with the predictions that the task asks for."""
    is_unannotated = positions >= len(gt.boxes)
    columns = [np.concatenate([a, b[is_unannotated]]) for a, b in zip(gt, detected, strict=True)]
    if not task.labels_given:
        for column, predicted in zip(columns, detected, strict=True):
            column[positions] = predicted
    return Objects(*columns)
