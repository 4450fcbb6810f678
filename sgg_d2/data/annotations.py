"""Holds a data set in memory: a record for each image, and the names of their labels."""

import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sgg_d2.data.images import read_image_size
from sgg_d2.data.records import (
    XYWH_ABS,
    XYXY_ABS,
    PackedRecords,
    Record,
    make_record,
    pack,
    record_arrays,
    run_with,
)
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import Vocabulary
from sgg_d2.utils import checks

logger = logging.getLogger(__name__)

__all__ = ["XYWH_ABS", "XYXY_ABS", "Annotations", "Record", "make_record", "record_arrays"]


@dataclass
class Annotations:
    """A data set, or one split of it.

    Attributes:
        records: a detectron2 data set dict for each image. Our readers return `PackedRecords`,
            which cannot be changed; `list(records)` gives dicts that can.
        vocabulary: the names that the records' class and predicate indices stand for.
        as_spelt: if names such as "Person" and "person" were read as one, the data before that.
            It serves a model that was trained to tell them apart.
    """

    records: Sequence[Record]
    vocabulary: Vocabulary
    as_spelt: "Annotations | None" = field(default=None, compare=False, repr=False)

    def validate(self) -> None:
        """Checks records that were built by hand, and raises an `InputError` for a wrong one."""
        for number, record in enumerate(self.records):
            with located(f"record {number}"):
                checks.as_mapping(record, "the record", "file_name", "image_id")
            with located(f"record {number} ({record['file_name']})"):
                _check_record(record, self.vocabulary)

    def translate(self, vocabulary: Vocabulary) -> "Annotations":
        """Returns the same data with indices into `vocabulary`, which must have each used name."""
        if vocabulary == self.vocabulary:
            return self
        source = self.as_spelt or self
        if len(source.records) != len(self.records):  # The records were replaced.
            source = self
        stored = source.vocabulary
        translated = renumber(pack(source.records), stored.classes, stored.predicates, vocabulary)
        return translated if source is self else replace(translated, as_spelt=source)


def has_image(record: Record) -> bool:
    """Returns whether a record's image file is there. Annotations alone can be learnt from too."""
    return os.path.isfile(record["file_name"])


def frame_size(record: Record) -> tuple[int, int]:
    """Returns the width and height of a record's image: as stated, or else from its file.

    With neither, the image is taken to end where its boxes do.
    """
    if record.get("width") and record.get("height"):
        return record["width"], record["height"]
    if has_image(record):
        return read_image_size(record["file_name"], record.get("exif", True))
    right, bottom = record_arrays(record)[0][:, 2:].max(axis=0, initial=1)
    return math.ceil(right), math.ceil(bottom)


def count_names(names: Sequence[str], labels: np.ndarray) -> Counter[str]:
    """Returns how often each name is used by (N,) labels, which index `names`."""
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(labels, minlength=len(names)).tolist(), strict=True):
        counts[name] += count
    return counts


def warn_of_respellings(sources: Iterable[Vocabulary], target: Vocabulary) -> None:
    """Logs one warning that lists the names of `sources` that `target` spells otherwise."""
    pairs = {pair for source in sources for pair in target.respellings(source).items()}
    if pairs:
        listed = abridged((f"{name!r} as {other!r}" for name, other in sorted(pairs)), 50)
        logger.warning("Names that differ only in case or the like are read as one: %s", listed)


def renumber(
    records: PackedRecords, classes: Sequence[str], predicates: Sequence[str], to: Vocabulary
) -> Annotations:
    """Changes the records' labels so that they index the same names in another vocabulary.

    Args:
        records: the records, which stay unchanged.
        classes, predicates: the names that their labels index now.
        to: the new vocabulary. An `InputError` names the first record with a name that it lacks.
    """

    def mapped(
        labels: np.ndarray,
        starts: np.ndarray,
        names: Sequence[str],
        find: Callable[[Iterable[str]], list[int]],
    ) -> np.ndarray:
        new = np.zeros(len(names), np.int32)
        for label in np.flatnonzero(np.bincount(labels)).tolist():
            try:
                [new[label]] = find([names[label]])
            except InputError as error:
                first = records.header(run_with(int((labels == label).argmax()), starts))
                raise InputError(f"the record of {first['file_name']}: {error}") from None
        return new[labels]

    table = records.table
    labels = mapped(table.labels, table.object_starts, classes, to.class_indices)
    rows = table.relations.copy()
    rows[:, 2] = mapped(rows[:, 2], table.relation_starts, predicates, to.predicate_indices)
    return Annotations(replace(records, table=replace(table, labels=labels, relations=rows)), to)


def _check_record(record: Record, names: Vocabulary) -> None:
    objects = checks.as_list(record.get("annotations", []), "'annotations'")
    for item in objects:
        checks.as_mapping(item, "an annotation", "bbox", "bbox_mode", "category_id")
        checks.as_index(item["category_id"], "a 'category_id'", len(names.classes), "classes")
        if item["bbox_mode"] not in (XYXY_ABS, XYWH_ABS):
            raise InputError("a 'bbox_mode' must be BoxMode.XYXY_ABS or BoxMode.XYWH_ABS")
        for number in checks.as_tuple(checks.unwrapped(item["bbox"]), "a 'bbox'", 4):
            checks.as_number(number, "each number of a 'bbox'")
    for row in checks.as_list(checks.unwrapped(record.get("relations", [])), "'relations'"):
        subject, object_, predicate = checks.as_tuple(checks.unwrapped(row), "a relation", 3)
        checks.as_index(subject, "a relation's subject", len(objects), "objects")
        checks.as_index(object_, "a relation's object", len(objects), "objects")
        checks.as_index(predicate, "a predicate", len(names.predicates), "predicates")
