"""One image of a data set: detectron2's data set dict, with its relations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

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


def record_arrays(
    record: Record, dtype: type[np.floating] = np.float32
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(N, 4) corners of that type, (N,) labels and (M, 3) relations."""
    objects = record.get("annotations", [])
    boxes = np.array([item["bbox"] for item in objects], dtype=dtype).reshape(-1, 4)
    has_sizes = np.array([item["bbox_mode"] == XYWH_ABS for item in objects], dtype=bool)
    boxes[has_sizes, 2:] += boxes[has_sizes, :2]
    labels = np.array([item["category_id"] for item in objects], dtype=np.int64)
    return boxes, labels, np.array(record.get("relations", []), dtype=np.int64).reshape(-1, 3)
