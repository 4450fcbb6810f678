"""COCO average precision of the detected objects, with the scene graph convention for boxes."""

import io
import math
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sgg_d2.errors import InputError
from sgg_d2.evaluation.arrays import Objects, check_indices
from sgg_d2.utils.checks import as_integer

if TYPE_CHECKING:
    from pycocotools.coco import COCO

_MAX_DETECTIONS = 100  # For each image and class.
_ROW = np.dtype([("image", "i4"), ("label", "i4"), ("box", "f4", 4), ("score", "f4")])


class DetectionAP:
    """Box AP over a data set. Holds 28 bytes for each object until `compute`."""

    def __init__(self, num_classes: int) -> None:
        self.num_classes = as_integer(num_classes, "num_classes", minimum=1)
        self.reset()

    def reset(self) -> None:
        """Forgets all images."""
        self._annotated: list[np.ndarray] = []
        self._detected: list[np.ndarray] = []

    def update(
        self,
        gt_boxes: ArrayLike,
        gt_labels: ArrayLike,
        pred_boxes: ArrayLike,
        pred_labels: ArrayLike,
        pred_scores: ArrayLike,
    ) -> None:
        """Adds one image: (G, 4) and (N, 4) corners, (G,) and (N,) labels, and (N,) scores."""
        gt = Objects.annotated(gt_boxes, gt_labels)
        pred = Objects.predicted(pred_boxes, pred_labels, pred_scores)
        check_indices(gt.labels, "gt_labels", self.num_classes, "classes")
        check_indices(pred.labels, "pred_labels", self.num_classes, "classes")
        self._annotated.append(_as_rows(gt))
        self._detected.append(_as_rows(pred))

    def merge(self, other: "DetectionAP") -> None:
        """Appends the images of `other`. Their order decides between equal scores."""
        if self.num_classes != other.num_classes:
            raise InputError("cannot merge metrics that differ in num_classes")
        self._annotated += other._annotated
        self._detected += other._detected

    def compute(self) -> dict[str, float]:
        """Percentages at IoU 0.5 ("AP50") and over 0.5 to 0.95 ("AP"); NaN with no annotations."""
        if not any(map(len, self._annotated)):
            return {"AP50": math.nan, "AP": math.nan}
        gt, pred = _concatenate(self._annotated), _concatenate(self._detected)
        # Given all classes at once, pycocotools would visit every class in every image and hold
        # a dict for every detection.
        by_class = [
            _class_ap(gt[gt["label"] == label], pred[pred["label"] == label])
            for label in np.unique(gt["label"])
        ]
        by_threshold = 100 * np.mean(by_class, axis=0)
        return {"AP50": float(by_threshold[0]), "AP": float(by_threshold.mean())}


def _as_rows(objects: Objects) -> np.ndarray:
    rows = np.zeros(len(objects.boxes), _ROW)
    rows["box"], rows["label"], rows["score"] = objects
    return rows


def _concatenate(images: list[np.ndarray]) -> np.ndarray:
    """Numbers the images only now, because merging moves them."""
    rows = np.concatenate(images)
    rows["image"] = np.repeat(np.arange(len(images)), [len(image) for image in images])
    return rows


def _class_ap(gt: np.ndarray, pred: np.ndarray) -> np.ndarray:
    """The (10,) APs of one class at IoU 0.5, 0.55, ..., 0.95."""
    from pycocotools.cocoeval import COCOeval

    images = np.union1d(gt["image"], pred["image"]).tolist()
    with redirect_stdout(io.StringIO()):
        # Published figures take widths in float64 for annotations and float32 for detections.
        evaluation = COCOeval(
            _as_coco(gt, images, np.float64), _as_coco(pred, images, np.float32), "bbox"
        )
        evaluation.params.areaRng = [[-math.inf, math.inf]]
        evaluation.params.maxDets = [_MAX_DETECTIONS]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation.eval["precision"][:, :, 0, 0, 0].mean(axis=1)


def _as_coco(rows: np.ndarray, images: list[int], dtype: type[np.floating]) -> "COCO":
    from pycocotools.coco import COCO

    boxes = rows["box"].astype(dtype)
    boxes[:, 2:] = boxes[:, 2:] - boxes[:, :2] + 1
    objects = zip(rows["image"].tolist(), boxes.tolist(), rows["score"].tolist(), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": 1}],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": 1,
                "bbox": box,
                "area": box[2] * box[3],
                "iscrowd": 0,
                "score": score,
            }
            # pycocotools reads a match with id 0 as no match.
            for number, (image, box, score) in enumerate(objects, start=1)
        ],
    }
    coco.createIndex()
    return coco
