"""Defines the record of one image, and packs many records into arrays a tenth of their size.

Python's garbage collector writes to every dict and list, so a forked data loader worker ends up
with a copy of them all. Arrays stay shared.
"""

import pickle
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, overload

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
    """Builds the detectron2 data set dict of one image.

    Args:
        file_name, image_id: as in detectron2.
        size: the image's width and height, if they are known.
        boxes: (N, 4) corners in pixels.
        labels: (N,) class indices.
        relations: (M, 3) subject position, object position and predicate index.
        exif: whether the boxes fit the image after EXIF rotation, or before it.
    """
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
    """Returns a record's (N, 4) box corners as `dtype`, its (N,) labels and (M, 3) relations."""
    objects = record.get("annotations", [])
    boxes = np.array([item["bbox"] for item in objects], dtype=dtype).reshape(-1, 4)
    has_sizes = np.array([item["bbox_mode"] == XYWH_ABS for item in objects], dtype=bool)
    boxes[has_sizes, 2:] += boxes[has_sizes, :2]
    labels = np.array([item["category_id"] for item in objects], dtype=np.int64)
    return boxes, labels, np.array(record.get("relations", []), dtype=np.int64).reshape(-1, 3)


@dataclass(frozen=True, eq=False)
class GraphTable:
    """The graphs of I images, with B objects and R relations in all, in read-only flat arrays.

    Attributes:
        boxes: (B, 4) corners.
        labels: (B,) class indices.
        relations: (R, 3) subject and object, as positions within their image, and predicate.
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
        """The (I,) number of objects in each image."""
        return np.diff(self.object_starts)

    @property
    def num_relations(self) -> np.ndarray:
        """The (I,) number of relations in each image."""
        return np.diff(self.relation_starts)

    @property
    def boxes_for_overlap(self) -> np.ndarray:
        """The (B, 4) boxes that decide which pairs overlap."""
        return self.boxes if self.overlap_boxes is None else self.overlap_boxes

    def rows_of(self, image: int) -> tuple[slice, slice]:
        """Returns the rows of an image's objects, and the rows of its relations."""
        objects, relations = self.object_starts, self.relation_starts
        return slice(objects[image], objects[image + 1]), slice(*relations[image : image + 2])

    def arrays_of(self, image: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns copies of an image's (N, 4) boxes, (N,) labels and (M, 3) relations."""
        objects, relations = self.rows_of(image)
        return (
            self.boxes[objects].astype(np.float32),
            self.labels[objects].astype(np.int64),
            self.relations[relations].astype(np.int64),
        )

    def take(self, images: np.ndarray) -> "GraphTable":
        """Returns a copy with only the images at these positions, which must not be negative."""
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
        """Returns one table with the images of all, in order."""
        has_overlap_boxes = any(table.overlap_boxes is not None for table in tables)
        overlap_boxes = [table.boxes_for_overlap for table in tables]
        return GraphTable(
            np.concatenate([table.boxes for table in tables]),
            np.concatenate([table.labels for table in tables]),
            np.concatenate([table.relations for table in tables]),
            starts_of(np.concatenate([table.num_objects for table in tables])),
            starts_of(np.concatenate([table.num_relations for table in tables])),
            np.concatenate(overlap_boxes) if has_overlap_boxes else None,
        )


def starts_of(lengths: np.ndarray) -> np.ndarray:
    """Returns the (I + 1,) starts of runs of (I,) lengths laid end to end, and then their total."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def runs(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates ranges: the firsts [5, 0] and the lengths [2, 3] give 5, 6, 0, 1, 2."""
    starts = starts_of(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])


def run_with(row: int, starts: np.ndarray) -> int:
    """Returns the number of the run that contains `row`, given the result of `starts_of`."""
    return int(np.searchsorted(starts, row, side="right")) - 1


_IN_THE_TABLE = {"bbox", "bbox_mode", "category_id"}


@dataclass(frozen=True, eq=False, repr=False)
class PackedRecords(Sequence[Record]):
    """A read-only list of records that are stored in arrays.

    Each dict is built on access, so a change to it is not kept. Boxes, labels and relations are in
    `table`. The rest of a record, called its header, is pickled. A header has all of the record's
    keys, but "relations" and "overlap_boxes" are empty, and "annotations" is either empty or
    lists the extra keys of each object, such as "iscrowd".
    """

    table: GraphTable
    _headers: np.ndarray  # Pickles, end to end.
    _header_spans: np.ndarray  # (I, 2) start and stop.

    def __len__(self) -> int:
        return len(self.table)

    @overload
    def __getitem__(self, position: int) -> Record: ...

    @overload
    def __getitem__(self, position: slice) -> "PackedRecords": ...

    def __getitem__(self, position: int | slice) -> "Record | PackedRecords":
        chosen = range(len(self))[position]
        if isinstance(chosen, range):
            return self.take(np.arange(chosen.start, chosen.stop, chosen.step))
        record, table = self.header(chosen), self.table
        objects, relations = table.rows_of(chosen)
        if "annotations" in record:
            columns = zip(
                table.boxes[objects].tolist(), table.labels[objects].tolist(), strict=True
            )
            items = [{"bbox": box, "bbox_mode": XYXY_ABS, "category_id": c} for box, c in columns]
            for item, extra in zip(items, record["annotations"], strict=False):
                item |= extra
            record["annotations"] = items
        if "relations" in record:
            record["relations"] = table.relations[relations].tolist()
        if "overlap_boxes" in record:
            record["overlap_boxes"] = table.boxes_for_overlap[objects].astype(np.float32)
        return record

    def __iter__(self) -> Iterator[Record]:
        return (self[position] for position in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | PackedRecords) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"PackedRecords({len(self):,} records)"

    def header(self, position: int) -> Record:
        """Returns a record without its boxes, labels and relations, which is quicker to build."""
        start, stop = self._header_spans[position].tolist()
        return pickle.loads(self._headers.data[start:stop])

    def take(self, positions: np.ndarray) -> "PackedRecords":
        """Returns the records at these positions, which must not be negative."""
        if np.array_equal(positions, np.arange(len(self))):
            return self
        spans = self._header_spans[positions]
        return replace(self, table=self.table.take(positions), _header_spans=spans)

    @classmethod
    def of(cls, headers: Iterable[Record], table: GraphTable) -> "PackedRecords":
        """Joins a table with the header of each of its images."""
        packer = Packer()
        for header in headers:
            packer.add(header)
        return replace(packer.finish(), table=table)

    @staticmethod
    def concatenate(parts: Sequence["PackedRecords"]) -> "PackedRecords":
        """Returns the records of all parts, in order."""
        if len(parts) == 1:
            return parts[0]
        offsets = starts_of(np.array([len(part._headers) for part in parts]))
        return PackedRecords(
            GraphTable.concatenate([part.table for part in parts]),
            np.concatenate([part._headers for part in parts]),
            np.concatenate([part._header_spans + offsets[at] for at, part in enumerate(parts)]),
        )


class Packer:
    """Builds `PackedRecords` one record at a time, so that their dicts never exist together."""

    def __init__(self) -> None:
        self._boxes, self._labels, self._relations = array("d"), array("i"), array("i")
        self._headers = bytearray()
        self._ends = array("q", [0, 0, 0])  # Of each image's objects, relations and header.
        self._overlap_boxes: list[tuple[int, np.ndarray]] = []  # Each with its first row.

    def add(
        self,
        header: Record,
        boxes: Iterable[Iterable[float]] = (),
        labels: Iterable[int] = (),
        relations: Iterable[Iterable[int]] = (),
    ) -> None:
        """Adds an image from its header, (N, 4) boxes, (N,) labels and (M, 3) relations."""
        if header.get("overlap_boxes") is not None:
            self._overlap_boxes.append((len(self._labels), header["overlap_boxes"]))
            header = header | {"overlap_boxes": None}
        self._boxes.extend(chain.from_iterable(boxes))
        self._labels.extend(labels)
        self._relations.extend(chain.from_iterable(relations))
        self._headers += pickle.dumps(header)
        self._ends.extend((len(self._labels), len(self._relations) // 3, len(self._headers)))

    def add_record(self, record: Record) -> None:
        """Adds an image from its whole detectron2 data set dict."""
        objects = record.get("annotations", [])
        # Sizes are added to corners in float32, as they are for the model.
        has_sizes = any(item["bbox_mode"] == XYWH_ABS for item in objects)
        boxes, labels, relations = record_arrays(record, np.float32 if has_sizes else np.float64)
        extra = list(map(_extra_keys, objects))
        emptied = {"annotations": extra if any(extra) else [], "relations": []}
        header = {key: emptied.get(key, value) for key, value in record.items()}
        self.add(header, boxes.tolist(), labels.tolist(), relations.tolist())

    def finish(self) -> PackedRecords:
        """Returns the records that were added. Nothing may be added afterwards."""
        boxes = np.asarray(self._boxes).reshape(-1, 4)
        overlap_boxes = boxes.astype(np.float32) if self._overlap_boxes else None
        for first, of_image in self._overlap_boxes:
            assert overlap_boxes is not None
            overlap_boxes[first : first + len(of_image)] = of_image
        objects, relations, headers = np.asarray(self._ends).reshape(-1, 3).T.copy()
        labels, rows = np.asarray(self._labels), np.asarray(self._relations).reshape(-1, 3)
        table = GraphTable(boxes, labels, rows, objects, relations, overlap_boxes)
        spans = np.column_stack([headers[:-1], headers[1:]])
        return PackedRecords(table, np.frombuffer(self._headers, np.uint8), spans)


def pack(records: Iterable[Record]) -> PackedRecords:
    """Returns the records as `PackedRecords`, without a copy if they already are."""
    if isinstance(records, PackedRecords):
        return records
    packer = Packer()
    for record in records:
        packer.add_record(record)
    return packer.finish()


def headers_of(records: Sequence[Record]) -> Iterator[Record]:
    """Iterates quickly over records, for a caller that reads neither objects nor relations."""
    if isinstance(records, PackedRecords):
        return map(records.header, range(len(records)))
    return iter(records)


def _extra_keys(item: Record) -> Record:
    """Returns the keys of an object that the table lacks. An XYWH box stays, to come back as is."""
    left_out = {"category_id"} if item["bbox_mode"] == XYWH_ABS else _IN_THE_TABLE
    return {key: value for key, value in item.items() if key not in left_out}
