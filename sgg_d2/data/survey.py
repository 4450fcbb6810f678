"""Looks at the boxes and relations of annotations, and tells the odd from what spoils a result.

Every command passes its input through a `Survey`. What is odd becomes a finding. A mistake that
runs through the data, such as boxes in the wrong unit, is a problem, for which commands stop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sgg_d2.data.findings import Findings, Suspicious, converting
from sgg_d2.data.records import GraphTable, PackedRecords, Packer, headers_of, run_with
from sgg_d2.errors import InputError

if TYPE_CHECKING:  # The formats import this module.
    from sgg_d2.data.formats.scene import Scene

_IMAGES_AT_ONCE = 256
# A fraction can pass 1 a little, since detectors do not clip their boxes.
LARGEST_FRACTION = 1.5
# Up to these shares, wrong boxes are taken for slips, or for objects that are leaving the picture.
_SHARE_OF_IMAGES, _SHARE_OF_BOXES = 0.05, 0.2
_CORNER = 0.55  # Of an image's width and height.
_TOO_MANY_FOR_LUCK = 30  # So many boxes do not all lie in one corner by chance.


class Survey:
    """Counts what is odd in the images that it is shown, and judges them as a whole at the end.

    Args:
        findings: where the oddities are noted.
        needs_pairs: whether it is a problem if each box has a record of its own.
    """

    def __init__(self, findings: Findings, needs_pairs: bool = True) -> None:
        self.findings, self._needs_pairs = findings, needs_pairs
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}
        self._seen: set[int] = set()  # The hashes of the images' paths and frames.
        self._reach = np.zeros(2)  # Of all boxes, the largest x and y as fractions of their image.
        self._largest = np.zeros(2)  # The same in pixels.
        self._some_boxes: set[tuple[float, ...]] = set()  # To tell many boxes from one repeated.

    @property
    def num_boxes(self) -> int:
        """How many boxes it has been shown."""
        return self._counts["boxes"]

    def watch(self, scenes: Iterable[Scene]) -> Iterator[Scene]:
        """Passes scenes on unchanged. The survey is complete once all of them have been taken."""
        batch = _Batch()
        for scene in scenes:
            batch.add(scene)
            self._add_image((scene.file_name, scene.graph.frame), scene.place)
            yield scene
            if len(batch.places) == _IMAGES_AT_ONCE:
                self._add_batch(batch)
                batch = _Batch()
        self._add_batch(batch)

    def add_records(self, records: PackedRecords) -> None:
        """Surveys a data set that is in memory."""
        table, sizes = records.table, np.full((len(records), 2), np.inf)
        is_crowd = np.zeros(len(table.labels), bool)
        for image, header in enumerate(headers_of(records)):
            self._add_image((header["file_name"], header.get("frame")), header["file_name"])
            sizes[image] = header.get("width") or np.inf, header.get("height") or np.inf
            if extras := header.get("annotations"):
                is_crowd[table.rows_of(image)[0]] = [bool(x.get("iscrowd")) for x in extras]
        self._add_table(table, sizes, is_crowd, lambda image: records.header(image)["file_name"])

    def problems(self) -> list[str]:
        """Returns what would spoil any result from this data, each with its cause and a remedy."""
        counts, found = self._counts, []
        images, boxes = counts["images with boxes"], counts["boxes"]
        if counts["fractional images"] > _SHARE_OF_IMAGES * images:
            found.append(
                f"the boxes of {self._share('fractional images', images, 'images')} lie within the "
                "first pixel, so they are fractions of the image and not pixels. "
                f"{converting('--box-scale fractions')} scales them, where the image is there or "
                "its width and height are stated"
            )
        if counts["boxes outside"] > max(_SHARE_OF_BOXES * boxes, 1) or (
            counts["images missed"] > _SHARE_OF_IMAGES * images
        ):
            outside = self._share("boxes outside", boxes, "boxes")
            found.append(f"{outside} lie mostly outside their image, {self._why_outside()}")
        if self._is_in_one_corner and self._largest.min() >= 95 and self._largest.max() <= 100.5:
            found.append(
                f"all {boxes:,} boxes lie within 100 pixels of the top left corner, so they are "
                f"percentages of the image. {converting('--box-scale percent')} scales them"
            )
        repeats = self.findings.counts[Suspicious.REPEATED_IMAGE]
        if self._needs_pairs and repeats and boxes and not counts["images with a pair"]:
            found.append(describe_single_boxes(repeats))
        return found

    def conclude(self) -> list[str]:
        """Notes what shows only in the data as a whole, and returns the `problems`."""
        problems = self.problems()
        if self._is_in_one_corner and not problems:
            reach = "none passes {:.0%} of its image's width or {:.0%} of its height"
            place = reach.format(*self._reach)
            self.findings.note(Suspicious.BOX_IN_CORNER, place, self._counts["measured boxes"])
        return problems

    @property
    def _is_in_one_corner(self) -> bool:
        are_many = len(self._some_boxes) >= _TOO_MANY_FOR_LUCK
        return are_many and float(self._reach.max()) <= _CORNER

    def _why_outside(self) -> str:
        if self.findings.counts[Suspicious.BOXES_OF_STORED_PIXELS]:
            return (
                "and fit its pixels as they are stored, before EXIF rotation. "
                f"{converting('--orientation stored')} says so in the records"
            )
        return (
            f"and reach {self._reach.max():.2g} times its size. If they were drawn on a larger "
            f"copy, {converting('--box-scale FACTOR')} scales them. If their four numbers mean "
            "something else, such as corners in place of a size, name it with --box-format. "
            "If they are meant so, --clip-boxes cuts them to the image, if that is there or its "
            "width and height are stated"
        )

    def _share(self, what: str, total: int, unit: str) -> str:
        return f"{self._counts[what]:,} of {total:,} {unit} (first: {self._first_places[what]})"

    def _add_image(self, image: Hashable, place: str) -> None:
        self.findings.note(Suspicious.REPEATED_IMAGE, place, int(hash(image) in self._seen))
        self._seen.add(hash(image))

    def _add_batch(self, batch: _Batch) -> None:
        sizes = np.reshape(batch.sizes, (-1, 2))
        table, is_crowd = batch.packer.finish().table, np.array(batch.is_crowd, bool)
        self._add_table(table, sizes, is_crowd, batch.places.__getitem__)

    def _add_table(
        self,
        table: GraphTable,
        sizes: np.ndarray,
        is_crowd: np.ndarray,
        place_of: Callable[[int], str],
    ) -> None:
        """Surveys I images with B boxes.

        Args:
            table: their graphs.
            sizes: (I, 2) widths and heights. An unknown one is infinite, and NaN marks an image
                whose boxes are fractions by their format's rules.
            is_crowd: (B,) which boxes are crowd boxes.
            place_of: names the image at a position.
        """

        def place(holds: np.ndarray, starts: np.ndarray | None, item: str) -> str:
            row = int(holds.argmax())
            if starts is None:
                return place_of(row)
            image = run_with(row, starts)
            return f"{place_of(image)}: {item} {row - starts[image]}"

        of_images = {
            Suspicious.IMAGE_WITHOUT_OBJECTS: table.num_objects == 0,
            Suspicious.IMAGE_WITHOUT_RELATIONS: table.num_relations == 0,
        }
        of_objects = {Suspicious.CROWD_BOX: is_crowd} | _odd_objects(table, sizes)
        for tests, starts, item in (
            (of_images, None, ""),
            (of_objects, table.object_starts, "object"),
            (_odd_relations(table), table.relation_starts, "relation"),
        ):
            for kind, holds in tests.items():
                if holds.any():
                    self.findings.note(kind, place(holds, starts, item), int(holds.sum()))
        for what, (holds, starts) in self._measure(table, sizes).items():
            if holds.any():
                self._counts[what] += int(holds.sum())
                self._first_places.setdefault(what, place(holds, starts, "object"))

    def _measure(
        self, table: GraphTable, sizes: np.ndarray
    ) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
        """Returns masks of the images and boxes that `problems` counts, the latter with starts."""
        boxes, counts = table.boxes, table.num_objects
        image_of_box = np.arange(len(table)).repeat(counts)
        size = sizes[image_of_box]

        def per_image(holds: np.ndarray) -> np.ndarray:
            return np.bincount(image_of_box[holds], minlength=len(table))

        is_measured = np.isfinite(size).all(axis=1)
        if is_measured.any():
            corners = boxes[is_measured, 2:]
            if len(self._some_boxes) < _TOO_MANY_FOR_LUCK:
                self._some_boxes.update(map(tuple, boxes[is_measured][:10_000].tolist()))
            self._reach = np.maximum(self._reach, (corners / size[is_measured]).max(axis=0))
            self._largest = np.maximum(self._largest, corners.max(axis=0))
        area = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        inside = (np.minimum(boxes[:, 2:], size) - boxes[:, :2].clip(min=0)).clip(min=0).prod(1)
        lost = per_image((inside == 0) & (area > 0))
        return {
            "boxes": (np.ones(len(boxes), bool), table.object_starts),
            "measured boxes": (is_measured, table.object_starts),
            "boxes outside": (inside < area / 2, table.object_starts),
            "images with boxes": (counts > 0, None),
            "images with a pair": (counts > 1, None),
            "fractional images": (are_fractions(boxes, counts, sizes), None),
            "images missed": ((lost > 1) & (2 * lost >= counts), None),
        }


def are_fractions(boxes: np.ndarray, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Says, for each of I images, whether its boxes are fractions of it and not pixels.

    Args:
        boxes: (B, 4) the corners of all images' boxes.
        counts: (I,) how many of them each image has.
        sizes: (I, 2) the images' widths and heights.
    """
    image = np.arange(len(counts)).repeat(counts)
    num_large, num_inexact = (
        np.bincount(image[holds.any(axis=1)], minlength=len(counts))
        for holds in (boxes > LARGEST_FRACTION, boxes % 1 != 0)
    )
    return (num_large == 0) & (num_inexact > 0) & (sizes > 4).all(axis=1)


def refuse(source: object, problems: Sequence[str]) -> None:
    """Raises an `InputError` that names `source` and lists its problems, if there are any."""
    if problems:
        raise InputError(f"{source}: " + ". Also, ".join(problems))


def describe_single_boxes(num_repeats: int) -> str:
    """Returns the problem of a file whose records have one box each, and repeat their images."""
    return (
        f"no record has two objects, and {num_repeats:,} repeat an earlier record's image, so "
        "there is a record for each box where one for each image is needed. "
        f"{converting('--merge-records')} joins them"
    )


def describe_crowds(num_crowd: int, num_boxes: int) -> str | None:
    """Returns the problem of a data set of which more than half is crowd boxes, or else None."""
    if 2 * num_crowd <= num_boxes:
        return None
    return (
        f"{num_crowd:,} of {num_boxes:,} boxes have 'iscrowd' 1, as CVAT gives every mask, and a "
        f"model is never shown a crowd box. {converting()} writes them as plain objects"
    )


class _Batch:
    """Collects the graphs of some scenes in arrays."""

    def __init__(self) -> None:
        self.packer = Packer()
        self.places: list[str] = []
        self.sizes: list[tuple[float, float]] = []
        self.is_crowd: list[bool] = []
        self._numbers: dict[str | None, int] = {}

    def add(self, scene: Scene) -> None:
        objects, numbers = scene.graph.objects, self._numbers
        labels = [numbers.setdefault(item.label, len(numbers)) for item in objects]
        rows = [
            (edge.subject, edge.object, numbers.setdefault(edge.predicate, len(numbers)))
            for edge in scene.graph.relations
        ]
        self.packer.add({}, [item.box for item in objects], labels, rows)
        self.places.append(scene.place)
        unknown = np.nan if scene.in_fractions else np.inf
        self.sizes.append((None if scene.in_fractions else scene.size) or (unknown, unknown))
        self.is_crowd += [position in scene.crowd for position in range(len(objects))]


def _odd_objects(table: GraphTable, sizes: np.ndarray) -> dict[Suspicious, np.ndarray]:
    """Returns, for each kind of oddity, (B,) which objects have it."""
    image = np.arange(len(table)).repeat(table.num_objects)
    near, far, size = table.boxes[:, :2], table.boxes[:, 2:], sizes[image]
    is_repeat, is_second = _repeats(np.column_stack([image, table.boxes]), table.labels)
    return {
        Suspicious.EMPTY_BOX: (near == far).any(axis=1),
        Suspicious.BOX_OUTSIDE_IMAGE: (near < -1).any(axis=1) | (far - size > 1).any(axis=1),
        Suspicious.FRACTIONAL_BOX: (far > 0).any(axis=1) & ((far <= 1) & (size > 0)).all(axis=1),
        Suspicious.REPEATED_OBJECT: is_repeat,
        Suspicious.BOX_WITH_SEVERAL_CLASSES: is_second,
    }


def _odd_relations(table: GraphTable) -> dict[Suspicious, np.ndarray]:
    """Returns, for each kind of oddity, (R,) which relations have it."""
    image, rows = np.arange(len(table)).repeat(table.num_relations), table.relations
    is_repeat, is_second = _repeats(np.column_stack([image, rows[:, :2]]), rows[:, 2])
    return {
        Suspicious.SELF_RELATION: rows[:, 0] == rows[:, 1],
        Suspicious.REPEATED_RELATION: is_repeat,
        Suspicious.PAIR_WITH_SEVERAL_PREDICATES: is_second,
    }


def _repeats(keys: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compares N rows by their (N, D) keys and (N,) labels.

    Returns:
        (N,) which rows repeat an earlier one, and (N,) which bring a key its second label.
    """
    is_repeat = _occurrences(np.column_stack([keys, labels])) > 0
    is_second = np.zeros(len(labels), bool)
    is_second[~is_repeat] = _occurrences(keys[~is_repeat]) == 1
    return is_repeat, is_second


def _occurrences(rows: np.ndarray) -> np.ndarray:
    """Returns (N,) how many earlier ones of (N, D) rows are equal to each."""
    # Sorting one hash a row is many times quicker than sorting the rows.
    hashes = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        hashes = (hashes ^ column.astype(np.float64).view(np.uint64)) * 0x9E3779B97F4A7C15
        hashes ^= hashes >> 32
    order = np.argsort(hashes, kind="stable")
    in_order, counts = hashes[order], np.empty(len(rows), np.int64)
    counts[order] = np.arange(len(rows)) - np.searchsorted(in_order, in_order)
    return counts
