"""A data set in memory: detectron2's data set dicts, each with its relations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from sgg_d2.errors import located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks

# detectron2's standard keys, and these:
#   "relations": rows of subject position, object position, predicate label
#   "exif": whether the boxes fit the image after EXIF rotation (the default) or before it
#   "overlap_boxes" (optional): (N, 4) boxes that stand in when overlapping pairs are counted
#   "anti_prop" (optional): the weight of the image under Resample
Record = dict[str, Any]

XYXY_ABS = 0  # The value of detectron2's BoxMode, so that readers load without torch.
XYWH_ABS = 1


def make_record(
    file_name: str,
    image_id: int | str,
    size: tuple[int, int] | None,
    boxes: Sequence[Sequence[float]],
    labels: Sequence[int],
    relations: Sequence[Sequence[int]],
    *,
    exif: bool,
) -> Record:
    """`size` is width, height, if they are known."""
    return {
        "file_name": file_name,
        "image_id": image_id,
        **({"width": size[0], "height": size[1]} if size else {}),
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

    def validate(self) -> None:
        """Checks the indices of records that none of our readers made."""
        num_classes, num_predicates = len(self.vocabulary.classes), len(self.vocabulary.predicates)
        for number, record in enumerate(self.records):
            with located(f"record {number} ({record.get('file_name')})"):
                checks.as_mapping(record, "the record", "file_name", "image_id")
                objects = record.get("annotations", [])
                for item in objects:
                    _check_index(item["category_id"], "a 'category_id'", num_classes, "classes")
                for subject, object_, predicate in record.get("relations", []):
                    _check_index(subject, "a relation's subject", len(objects), "objects")
                    _check_index(object_, "a relation's object", len(objects), "objects")
                    _check_index(predicate, "a predicate", num_predicates, "predicates")

    def translate(self, vocabulary: Vocabulary) -> "Annotations":
        """The same data with labels that index `vocabulary`, which must have each name in use."""
        if vocabulary == self.vocabulary:
            return self

        @cache
        def new_class(label: int) -> int:
            return vocabulary.class_indices([self.vocabulary.classes[label]])[0]

        @cache
        def new_predicate(label: int) -> int:
            return vocabulary.predicate_indices([self.vocabulary.predicates[label]])[0]

        records = []
        for record in self.records:
            with located(f"the record of {record['file_name']}"):
                objects = [
                    item | {"category_id": new_class(item["category_id"])}
                    for item in record.get("annotations", [])
                ]
                relations = [
                    [subject, object_, new_predicate(predicate)]
                    for subject, object_, predicate in record.get("relations", [])
                ]
            records.append(record | {"annotations": objects, "relations": relations})
        return Annotations(records, vocabulary)


def _check_index(index: int, name: str, count: int, of: str) -> None:
    if not 0 <= index < count:  # VG150 has millions, so only the wrong one takes the slow way.
        checks.as_index(index, name, count, of)
