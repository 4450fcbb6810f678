"""Holds the labelled relations of a whole data set in arrays, and puts its images in order."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sgg_d2.data.findings import Suspicious
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.data.records import GraphTable, Packer
from sgg_d2.data.survey import Survey
from sgg_d2.data.videos import VideoPlayer, is_video
from sgg_d2.structures.vocabulary import NameIndex


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """Where the record of one image is, and what is needed to show it.

    Attributes:
        file_name: the image as the annotations name it.
        path: where its file is, or would be.
        split, number: the record's split, and its position in that, from 0.
        place: the annotation file and the line or id, for messages.
        size, exif, frame: as in `Scene` and `SceneGraph`.
    """

    file_name: str
    path: str
    split: str
    number: int
    place: str
    size: tuple[int, int] | None
    exif: bool
    frame: int | None

    @property
    def title(self) -> str:
        """The file name, with the frame's number if the file is a video."""
        return self.file_name if self.frame is None else f"{self.file_name}, frame {self.frame}"

    def pixels(self) -> np.ndarray:
        """Reads the image as (H, W, 3) RGB, and refuses one that is not of the stated size."""
        if is_video(self.path):
            image = VideoPlayer().read(self.path, self.frame or 0)
        else:
            image = read_image(self.path, self.exif)
        check_image_size(image, self.path, *(self.size or (None, None)))
        return image


@dataclass(frozen=True, eq=False)
class Labels:
    """The I images and R relations of all splits. A relation is known by its row, from 0 to R.

    Names are numbered in the order of their first use, so no result depends on their spelling.

    Attributes:
        records: the I images, split after split.
        table: their boxes, classes and relations.
        class_names, predicate_names: what the table's numbers stand for. An object without a label
            has the class "".
    """

    records: list[ImageRecord]
    table: GraphTable
    class_names: list[str]
    predicate_names: list[str]

    def __len__(self) -> int:
        return len(self.table.relations)

    @property
    def predicates(self) -> np.ndarray:
        """The (R,) number of each relation's predicate."""
        return self.table.relations[:, 2]

    @cached_property
    def images(self) -> np.ndarray:
        """The (R,) position in `records` of each relation's image."""
        return np.arange(len(self.table)).repeat(self.table.num_relations)

    @cached_property
    def pairs(self) -> np.ndarray:
        """The (R, 2) rows of each relation's subject and object among the table's boxes."""
        return self.table.relations[:, :2] + self.table.object_starts[self.images, None]

    @cached_property
    def orders(self) -> dict[str, np.ndarray]:
        """The different orders in which the images may have been labelled.

        A batch of work may have been dealt out to several splits, and even to their folders, or
        its files may have random names. Each order is the (I,) rank of every image.
        """
        frames = [record.frame or 0 for record in self.records]
        paths = [record.file_name for record in self.records]
        orders = {"path": _natural_ranks(paths, frames)}
        others = {
            "file name": _natural_ranks(map(os.path.basename, paths), frames),
            "record": np.arange(len(paths)),
        }
        for name, ranks in others.items():
            if not any(np.array_equal(ranks, known) for known in orders.values()):
                orders[name] = ranks
        return orders

    def describe(self, row: int) -> dict[str, Any]:
        """Returns a relation and where it is, as JSON values. All positions count from 0."""
        image = self.images[row]
        record, (subject, object_, predicate) = self.records[image], self.table.relations[row]
        classes = [self.class_names[x] or None for x in self.table.labels[self.pairs[row]]]
        return {
            "file_name": record.file_name,
            **({} if record.frame is None else {"frame": record.frame}),
            "subject": int(subject),
            "predicate": self.predicate_names[predicate],
            "object": int(object_),
            "subject_label": classes[0],
            "object_label": classes[1],
            "split": record.split,
            "place": record.place,
            "record": record.number,
            "relation": int(row - self.table.relation_starts[image]),
        }


def read_labels(dataset: DatasetFiles) -> Labels:
    """Reads all splits once, and warns of what `data check` would. No image file is needed."""
    survey, packer, records = Survey(dataset.findings), Packer(), list[ImageRecord]()
    classes, predicates, counts = NameIndex(), NameIndex(), Counter[str]()
    for part in dataset.parts:
        for scene in survey.watch(dataset.scenes(part)):
            graph = scene.graph
            where = part.split, counts[part.split], scene.place
            shown = None if scene.in_fractions else scene.size, graph.exif, graph.frame
            records.append(ImageRecord(str(scene.named_as), scene.file_name, *where, *shown))
            counts[part.split] += 1
            packer.add(
                {},
                [item.box for item in graph.objects],
                [_number(classes, item.label or "") for item in graph.objects],
                [(x.subject, x.object, _number(predicates, x.predicate)) for x in graph.relations],
            )
    if not records:
        raise dataset.nothing_read()
    dataset.conclude(survey, strict=False, quiet_about=[Suspicious.CROWD_BOX])
    return Labels(records, packer.finish().table, classes.names, predicates.names)


def commonest(numbers: np.ndarray, most: int, least_count: int = 1) -> np.ndarray:
    """Returns the `most` commonest of (N,) numbers, of those that occur `least_count` times."""
    counts = np.bincount(numbers)
    ranked = np.argsort(-counts, kind="stable")[:most]
    return ranked[counts[ranked] >= least_count]


def _number(index: NameIndex, name: str) -> int:
    number = index.get(name)
    return index.append(name) if number is None else number


def _natural_ranks(names: Iterable[str], frames: list[int]) -> np.ndarray:
    """Ranks names as people count, with "9.jpg" before "10.jpg", and then by their frames."""

    def key(name: str) -> list[Any]:
        parts = re.split(r"(\d{1,100})", name)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)]

    keys = list(zip(map(key, names), frames, strict=True))
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
