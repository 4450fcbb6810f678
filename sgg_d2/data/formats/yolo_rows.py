"""Reads the rows of YOLO's label files, whose meaning depends on how many numbers they have.

A row is a class and then, as fractions of the image, a box's centre and size, a polygon's points,
or a box and its keypoints. A prediction may add its score, and after that its track's id.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from sgg_d2.data.findings import DroppedKind, Suspicious, SuspiciousKind
from sgg_d2.data.formats.scene import Box, NameOf, Scene
from sgg_d2.data.formats.shapes import enclosing_box
from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import open_text, read_lines

_COCO_KEYPOINTS = 17 * 3  # An x, a y and a confidence of each, from the pretrained pose models.
_START = re.compile(r"\d+(\.0*(e\+0\d)?)?")


class LeftOut(DroppedKind):
    KEYPOINTS = "the keypoints of objects, whose boxes are kept"


class Doubt(SuspiciousKind):
    ALL_ONES = "last columns that are always 1, read as scores though they may be a track's id"
    LONE_TRACK = "last columns that are always 1, read as a track's id after a score"
    EQUAL_POLYGONS = (
        "long rows of one length, read as polygons; "
        "if they are keypoints, put their 'kpt_shape' in a data.yaml beside the labels"
    )


def has_rows(path: Path) -> bool:
    """Returns whether a text file starts with a row of YOLO's, after any title."""
    if not path.is_file():
        return False
    with suppress(InputError), open_text(path) as file:
        lines = filter(str.strip, file.read(2_000).splitlines())
        for cells in map(_cells, islice(lines, 5)):
            if len(cells) >= 5 and _START.fullmatch(cells[0]) and all(map(_is_number, cells[:5])):
                return True
    return False


def _cells(line: str) -> list[str]:
    """Splits a row at spaces, or at what a spreadsheet or another language has in their place."""
    line = line.partition("#")[0].replace("\ufeff", "").replace('"', "")
    cells = [cell.strip(",") for cell in line.replace(";", " ").split() if cell.strip(",")]
    if len(cells) < 5:
        return line.replace(";", " ").replace(",", " ").split()
    # No value reaches a thousand, so a comma within one can only be a decimal one.
    return [cell.replace(",", ".") for cell in cells]


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def _read_rows(path: Path) -> Iterator[tuple[str, list[float]]]:
    """Yields the place and the numbers of each row. A header without any number is passed over."""
    is_first = True
    for number, line in enumerate(read_lines(path), start=1):
        cells = _cells(line)
        if not cells or (is_first and len(cells) >= 5 and not any(map(_is_number, cells))):
            continue
        is_first, place = False, f"{path}, line {number}"
        with located(place):
            if len(cells) < 5:
                raise InputError(
                    f"must be a class and at least four numbers, not {line[:40].strip()!r}"
                )
            row = [checks.as_number(cells[0], "the class")]
            row += [checks.as_number(cell, "each value") for cell in cells[1:]]
        yield place, row


class RowReader:
    """Adds the rows of label files to scenes.

    One row does not always say what it means: a last 1 may be a score, a track's id or the image's
    edge. The other rows of the same run decide, and are looked through only when that is needed.

    Args:
        files: all the label files that belong together.
        class_name: looks a class number up.
        keypoint_values: how many numbers the keypoints of an object take, if that is declared.
        are_annotations: whether a data set declares the files, so that they are no predictions.
    """

    def __init__(
        self, files: Sequence[Path], class_name: NameOf, keypoint_values: int, are_annotations: bool
    ) -> None:
        self._files, self._class_name = files, class_name
        self._keypoint_values, self._are_annotations = keypoint_values, are_annotations
        self._last_values: dict[int, set[float]] = {}

    def add_objects(self, scene: Scene, path: Path) -> None:
        """Adds the objects of one file, with boxes that are fractions of the image."""
        scene.in_fractions = True
        for place, (label, *values) in _read_rows(path):
            keypoints = self._count_keypoint_values(len(values))
            if keypoints:
                del values[4 : 4 + keypoints]
                scene.notes.append(LeftOut.KEYPOINTS)
            has_track = len(values) > 4 and self._ends_with_track(values, keypoints, scene)
            with located(place):
                extras = {"track_id": int(values.pop())} if has_track else None
                score = values.pop() if len(values) % 2 else None
                if score is not None and not 0 <= score <= 1:
                    raise InputError(
                        f"{score:g} is neither a score, from 0 to 1, nor a track's whole id"
                    )
                name = self._class_name(label, "the class")
                if len(values) > 4:
                    scene.notes.append(Suspicious.ENCLOSED_SHAPE)
                if len(values) > 10 and self._are_of_one_length and not self._are_annotations:
                    scene.notes.append(Doubt.EQUAL_POLYGONS)
                scene.add_object(
                    len(scene.positions), _box(values), name, score=score, extras=extras
                )

    def _count_keypoint_values(self, length: int) -> int:
        """Returns how many of a row's `length` numbers after the class are keypoints."""
        expected = self._keypoint_values or _COCO_KEYPOINTS
        fits = 0 <= length - 4 - expected <= 2
        return expected if fits and (self._keypoint_values or self._are_coco_poses) else 0

    def _ends_with_track(self, values: list[float], keypoints: int, scene: Scene) -> bool:
        last, is_after_score = values[-1], len(values) % 2 == 0
        if not last.is_integer() or last < 0:
            return False
        if last > 1 or (keypoints and is_after_score):
            return True
        if is_after_score and self._are_annotations:
            return False
        others = self._lasts_of_rows_like((len(values) + keypoints) % 2)
        if max(others) > 1:
            return True
        if others == {1} and not is_after_score:
            scene.notes.append(Doubt.ALL_ONES)
        elif others == {1} and len(self._files) > 1:  # Polygons would not all end at the edge.
            scene.notes.append(Doubt.LONE_TRACK)
            return True
        return False

    def _all_rows(self) -> Iterator[list[float]]:
        return (row for file in self._files for _, row in _read_rows(file))

    def _lasts_of_rows_like(self, parity: int) -> set[float]:
        """Samples the last values of the rows with an even (0) or odd (1) count of values."""
        if parity not in self._last_values:
            lasts = self._last_values[parity] = set()
            for row in self._all_rows():
                if len(row) > 5 and (len(row) - 1) % 2 == parity:
                    lasts.add(row[-1] if row[-1] >= 1 else 0)
                    if row[-1] > 1:
                        break
        return self._last_values[parity]

    @cached_property
    def _are_of_one_length(self) -> bool:
        """Whether the first rows are several, and all of one length, as outlines seldom are."""
        lengths = [len(row) for row in islice(self._all_rows(), 100)]
        return len(lengths) >= 3 and len(set(lengths)) == 1

    @cached_property
    def _are_coco_poses(self) -> bool:
        """Whether each of the first rows is a box, and 17 keypoints that are mostly within it."""
        inside = total = 0
        for _, x, y, width, height, *rest in islice(self._all_rows(), 100):
            if not 0 <= len(rest) - _COCO_KEYPOINTS <= 2:
                return False
            for px, py in zip(rest[0:_COCO_KEYPOINTS:3], rest[1:_COCO_KEYPOINTS:3], strict=True):
                if px or py:  # One that is not seen is put at the origin.
                    total += 1
                    inside += abs(px - x) <= 0.6 * width and abs(py - y) <= 0.6 * height
        return inside >= 0.8 * total


def _box(values: list[float]) -> Box:
    # The corner of a turned box may lie well outside the image.
    if wrong := [value for value in values if not -1 < value < 2]:
        hint = "" if len(values) == 4 else "; for keypoints, state 'kpt_shape' in data.yaml"
        raise InputError(
            f"has the value {wrong[0]:g}, but YOLO's are fractions of the image, from 0 to 1; "
            f"divide pixels by its width and height{hint}"
        )
    if len(values) > 4:
        return enclosing_box(zip(values[::2], values[1::2], strict=True))
    x, y, width, height = values
    if min(width, height) < 0:
        raise InputError(f"the box's width and height are {width:g} and {height:g}")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
