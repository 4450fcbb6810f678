"""A data set in memory: detectron2's data set dicts, each with its relations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sgg_d2.structures import Vocabulary

# detectron2's standard keys, and two more:
#   "relations": rows of subject position, object position, predicate label
#   "exif": whether the boxes fit the image after EXIF rotation (the default) or before it
Record = dict[str, Any]

XYXY_ABS = 0  # The value of detectron2's BoxMode, so that readers load without torch.
XYWH_ABS = 1


def make_record(
    file_name: str,
    image_id: int | str,
    size: tuple[int, int],
    boxes: Sequence[Sequence[float]],
    labels: Sequence[int],
    relations: Sequence[Sequence[int]],
    *,
    exif: bool,
) -> Record:
    """`size` is width, height."""
    return {
        "file_name": file_name,
        "image_id": image_id,
        "width": size[0],
        "height": size[1],
        "exif": exif,
        "annotations": [
            {"bbox": box, "bbox_mode": XYXY_ABS, "category_id": label}
            for box, label in zip(boxes, labels, strict=True)
        ],
        "relations": relations,
    }


def record_arrays(record: Record) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, 4) float32 corners, (N,) labels and (M, 3) relations."""
    objects = record.get("annotations", [])
    boxes = np.array([item["bbox"] for item in objects], dtype=np.float32).reshape(-1, 4)
    has_sizes = np.array([item["bbox_mode"] == XYWH_ABS for item in objects], dtype=bool)
    boxes[has_sizes, 2:] += boxes[has_sizes, :2]
    labels = np.array([item["category_id"] for item in objects], dtype=np.int64)
    return boxes, labels, np.array(record.get("relations", []), dtype=np.int64).reshape(-1, 3)


@dataclass
class Annotations:
    records: list[Record]
    vocabulary: Vocabulary

    def translate(self, vocabulary: Vocabulary) -> "Annotations":
        """The same data with labels that index `vocabulary`, which must have each name in use."""
        if vocabulary == self.vocabulary:
            return self
        used_classes = {
            item["category_id"]: self.vocabulary.classes[item["category_id"]]
            for record in self.records
            for item in record.get("annotations", [])
        }
        used_predicates = {
            row[2]: self.vocabulary.predicates[row[2]]
            for record in self.records
            for row in record.get("relations", [])
        }
        new_class = dict(
            zip(used_classes, vocabulary.class_indices(used_classes.values()), strict=True)
        )
        new_predicate = dict(
            zip(
                used_predicates, vocabulary.predicate_indices(used_predicates.values()), strict=True
            )
        )
        records = [_relabel(record, new_class, new_predicate) for record in self.records]
        return Annotations(records, vocabulary)


def _relabel(record: Record, new_class: dict[int, int], new_predicate: dict[int, int]) -> Record:
    return record | {
        "annotations": [
            item | {"category_id": new_class[item["category_id"]]}
            for item in record.get("annotations", [])
        ],
        "relations": [
            [subject, object_, new_predicate[predicate]]
            for subject, object_, predicate in record.get("relations", [])
        ],
    }
