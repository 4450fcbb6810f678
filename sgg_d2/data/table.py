"""The boxes, labels and relations of many images, end to end in a few arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class GraphTable:
    """I images with B objects and R relations in all. Nothing may write to the arrays.

    Attributes:
        boxes: (B, 4) corners.
        labels: (B,).
        relations: (R, 3) subject and object, as positions in their own image, and predicate.
        object_starts, relation_starts: (I + 1,) each image's first row, and then B or R.
        overlap_boxes: (B, 4) what stands in for `boxes` when overlapping pairs are counted.
    """

    boxes: np.ndarray
    labels: np.ndarray
    relations: np.ndarray
    object_starts: np.ndarray
    relation_starts: np.ndarray
    overlap_boxes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.object_starts) - 1

    @property
    def num_objects(self) -> np.ndarray:
        """(I,) of each image."""
        return np.diff(self.object_starts)

    @property
    def num_relations(self) -> np.ndarray:
        """(I,) of each image."""
        return np.diff(self.relation_starts)

    @property
    def boxes_for_overlap(self) -> np.ndarray:
        return self.boxes if self.overlap_boxes is None else self.overlap_boxes

    def rows_of(self, image: int) -> tuple[slice, slice]:
        """Those of its objects, and those of its relations."""
        objects, relations = self.object_starts, self.relation_starts
        return slice(objects[image], objects[image + 1]), slice(*relations[image : image + 2])

    def arrays_of(self, image: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `record_arrays`."""
        objects, relations = self.rows_of(image)
        return (
            self.boxes[objects].astype(np.float32),
            self.labels[objects].astype(np.int64),
            self.relations[relations].astype(np.int64),
        )

    def take(self, images: np.ndarray) -> "GraphTable":
        """A copy with the images at these positions, which are not negative."""
        object_counts = self.object_starts[images + 1] - self.object_starts[images]
        relation_counts = self.relation_starts[images + 1] - self.relation_starts[images]
        objects = runs(self.object_starts[images], object_counts)
        return GraphTable(
            self.boxes[objects],
            self.labels[objects],
            self.relations[runs(self.relation_starts[images], relation_counts)],
            starts_of(object_counts),
            starts_of(relation_counts),
            None if self.overlap_boxes is None else self.overlap_boxes[objects],
        )

    @staticmethod
    def concatenate(tables: Sequence["GraphTable"]) -> "GraphTable":
        has_own = any(table.overlap_boxes is not None for table in tables)
        return GraphTable(
            np.concatenate([table.boxes for table in tables]),
            np.concatenate([table.labels for table in tables]),
            np.concatenate([table.relations for table in tables]),
            starts_of(np.concatenate([table.num_objects for table in tables])),
            starts_of(np.concatenate([table.num_relations for table in tables])),
            np.concatenate([table.boxes_for_overlap for table in tables]) if has_own else None,
        )


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """(I + 1,) where runs of these (I,) lengths start if laid end to end, and their total."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def runs(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers from each first on, end to end: [5, 0] and [2, 3] give 5, 6, 0, 1, 2."""
    starts = starts_of(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])


def run_with(row: int, starts: np.ndarray) -> int:
    """Which run has this row."""
    return int(np.searchsorted(starts, row, side="right")) - 1
