"""Computes COCO average precision of detections, with the scene graph convention for boxes.

That convention counts the far corner as part of a box. The results are those of pycocotools'
`COCOeval`, which would need every box until the end. Here each image is matched as it arrives.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from sgg_d2.errors import InputError
from sgg_d2.evaluation.arrays import Objects, check_indices
from sgg_d2.evaluation.matching import places_among_equals
from sgg_d2.utils.checks import as_integer

_MAX_DETECTIONS = 100  # For each image and class.
# Classes are sorted in this many chunks. All at once would take several times the memory held.
_NUM_CHUNKS = 16
_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


class DetectionAP:
    """Accumulates box AP over a data set. It holds 8 bytes for each detection until `compute`.

    Args:
        num_classes: the number of object classes. Labels count from 0 and include no background.
    """

    def __init__(self, num_classes: int) -> None:
        self.num_classes = as_integer(num_classes, "num_classes", minimum=1)
        label = "u2" if self.num_classes <= 2**16 else "u4"
        # "hits" has a bit for each threshold at which the detection is a true positive.
        self._row = np.dtype([("score", "f4"), ("label", label), ("hits", "u2")])
        self.reset()

    def reset(self) -> None:
        """Forgets all images."""
        self._num_annotated = np.zeros(self.num_classes, np.int64)
        self._detections = bytearray()

    def update(
        self,
        gt_boxes: ArrayLike,
        gt_labels: ArrayLike,
        pred_boxes: ArrayLike,
        pred_labels: ArrayLike,
        pred_scores: ArrayLike,
    ) -> None:
        """Adds one image.

        Args:
            gt_boxes: (G, 4) x1, y1, x2, y2.
            gt_labels: (G,).
            pred_boxes: (N, 4) x1, y1, x2, y2.
            pred_labels: (N,).
            pred_scores: (N,).
        """
        gt = Objects.annotated(gt_boxes, gt_labels)
        pred = Objects.predicted(pred_boxes, pred_labels, pred_scores)
        check_indices(gt.labels, "gt_labels", self.num_classes, "classes")
        check_indices(pred.labels, "pred_labels", self.num_classes, "classes")
        order = np.argsort(-pred.scores, kind="stable")
        order = order[places_among_equals(pred.labels[order]) < _MAX_DETECTIONS]
        pred = Objects(*(column[order] for column in pred))
        rows = np.empty(len(order), self._row)
        rows["score"], rows["label"], rows["hits"] = pred.scores, pred.labels, _hits(pred, gt)
        np.add.at(self._num_annotated, gt.labels, 1)
        self._detections += rows.tobytes()

    def merge(self, other: "DetectionAP") -> None:
        """Appends the images of `other`. Their order decides between equal scores."""
        if self.num_classes != other.num_classes:
            raise InputError("cannot merge metrics that differ in num_classes")
        self._num_annotated += other._num_annotated
        self._detections.extend(other._detections)

    def compute(self) -> dict[str, float]:
        """Returns AP in percent, at IoU 0.5 ("AP50") and averaged over 0.5 to 0.95 ("AP").

        Both are NaN if no object is annotated.
        """
        if not self._num_annotated.any():
            return {"AP50": math.nan, "AP": math.nan}
        rows = np.frombuffer(self._detections, self._row)
        precisions = np.zeros((self.num_classes, len(_THRESHOLDS)))
        for remainder in range(_NUM_CHUNKS):
            chunk = rows[rows["label"] % _NUM_CHUNKS == remainder]
            chunk = chunk[np.lexsort((-chunk["score"], chunk["label"]))]
            labels, starts = np.unique(chunk["label"], return_index=True)
            for label, hits in zip(labels, np.split(chunk["hits"], starts)[1:], strict=True):
                if count := self._num_annotated[label]:
                    bits = range(len(_THRESHOLDS))
                    precisions[label] = [_average_precision(hits >> bit & 1, count) for bit in bits]
        by_threshold = 100 * precisions[self._num_annotated > 0].mean(axis=0)
        return {"AP50": float(by_threshold[0]), "AP": float(by_threshold.mean())}


def _hits(pred: Objects, gt: Objects) -> np.ndarray:
    """Returns (N,) bit masks of the IoU thresholds at which each detection is a true positive.

    Detections must be best first. Each takes the unmatched annotated box that it overlaps most.
    """
    from pycocotools.mask import iou

    hits = np.zeros(len(pred.boxes), np.uint16)
    if len(pred.boxes) == 0 or len(gt.boxes) == 0:
        return hits
    # Published figures take widths in float64 for annotations and float32 for detections.
    boxes = _with_sizes(pred.boxes, np.float32), _with_sizes(gt.boxes, np.float64)
    overlaps = iou(*boxes, [False] * len(gt.boxes))
    rows, columns = np.nonzero((overlaps >= _THRESHOLDS[0]) & (pred.labels[:, None] == gt.labels))
    values = overlaps[rows, columns]
    order = np.lexsort((-columns, -values, rows))  # Of equal overlaps, the last box is taken.
    passed = (1 << np.searchsorted(_THRESHOLDS, values[order], side="right")) - 1
    taken = np.zeros(len(gt.boxes), np.uint16)
    for row, column, bits in zip(rows[order], columns[order], passed.tolist(), strict=True):
        won = bits & ~(hits[row] | taken[column])
        hits[row] |= won
        taken[column] |= won
    return hits


def _with_sizes(corners: np.ndarray, dtype: type[np.floating]) -> np.ndarray:
    """Returns (N, 4) float64 x, y, width and height. The last two are computed in `dtype`."""
    boxes = corners.astype(dtype)
    boxes[:, 2:] = boxes[:, 2:] - boxes[:, :2] + 1
    return boxes.astype(np.float64)


def _average_precision(is_true: np.ndarray, num_annotated: int) -> float:
    """Returns the mean, over 101 recalls, of the best precision at that recall or a higher one."""
    ranks = np.flatnonzero(is_true) + 1
    found = np.arange(1, len(ranks) + 1)
    precisions = np.append(found / (ranks + np.spacing(1)), 0)
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    return envelope[np.searchsorted(found / num_annotated, _RECALLS)].mean()
