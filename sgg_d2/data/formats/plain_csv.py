"""Reads a plain CSV with a row for each box, or a row for each relation with both of its boxes.

The file is a .csv or .tsv with a header, whose titles may have any case, order and punctuation.
`csv_columns` knows more of them. Images are looked for beside it, and in images/ and SPLIT/.

    The image   file_name, image, path or video; optionally image_width, image_height, frame, split
    A box       xmin ymin xmax ymax, x1 y1 x2 y2, left top right bottom, x y w h, or cx cy w h
    Its object  label, class or name; optionally score, track_id, iscrowd
    A triplet   subject, predicate, object, and each end's box, as in subject_x1;
                optionally score, sentence, subject_index, object_index

- x and y are the top left corner, and frames count from 0. A width and height that the box neither
  needs nor repeats are the image's.
- A row with only an image is an image without boxes, and a triplet with only a subject is an
  unrelated object. The same box, label and index in two triplets is one object.
- If no coordinate is above 1.1, the boxes are read as fractions of the image, with a warning.
- Decimal commas and thousands marks are read. A file in which 1,234 could be either is refused.

The rows of one image need not be together, so a split is held in memory until the file ends.
"""

import os
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sgg_d2.data.findings import DroppedKind, Findings, Suspicious, SuspiciousKind
from sgg_d2.data.formats import open_images
from sgg_d2.data.formats.base import Candidate, Format, Part, Reading, standard_split
from sgg_d2.data.formats.csv_columns import OBJECT, ROW, SUBJECT, is_header, read_columns
from sgg_d2.data.formats.csv_rows import (
    SUFFIXES,
    Table,
    check_not_rounded,
    decimal_marks,
    find_table,
    read_number,
    unescape_formula,
)
from sgg_d2.data.formats.scene import Box, NameOf, Scene, new_scene, read_box
from sgg_d2.data.images import IMAGE_SUFFIXES
from sgg_d2.data.videos import VIDEO_SUFFIXES
from sgg_d2.errors import InputError, check_limit, located
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks
from sgg_d2.utils.progress import progress

_SAMPLE_ROWS, _MAX_SPLITS = 1_000, 100
_LARGEST_FRACTION = 1.1  # Detectors do not clip their boxes.
_IMAGE_FOLDERS = (".", "images", "{split}", "images/{split}", "../images", "../images/{split}")


class DroppedInCsv(DroppedKind):
    """What only this format leaves out."""

    ROW_OF_NO_IMAGE = "rows that are about no image, such as notes and totals"


class SuspiciousInCsv(SuspiciousKind):
    """What is doubtful only in this format."""

    READ_AS_FRACTIONS = "images whose boxes were read as fractions, as no number is much above 1"


class _Cell(NamedTuple):
    place: str
    position: int
    text: str


def _recognizes(file: Candidate) -> bool:
    table = find_table(file.path, is_header) if file.suffix in SUFFIXES else None
    return table is not None and not open_images.has_own_columns(table.columns)


def _find_headless(path: Path) -> list[Part]:
    """Claims rows of an image and its box without a header, so as to ask for one."""

    def is_row(cells: list[str]) -> bool:
        has_image = any(cell.endswith(("jpg", "jpeg", "png")) for cell in cells)
        return has_image and sum(map(str.isdecimal, cells)) >= 4

    table = find_table(path, is_row) if path.suffix.lower() in (".csv", ".tsv") else None
    return [Part(path, path.stem)] if table and table.line == 1 else []


def _splits(path: Path) -> list[str]:
    table = find_table(path, is_header)
    if table is None or not {"split", "subset", "set"}.intersection(table.columns):
        return []
    position = next(at for at, x in enumerate(table.columns) if x in ("split", "subset", "set"))
    names = {_as_split(cells[position]): None for _, cells in _padded_rows(table)}
    with located(path):
        check_limit(len(names), _MAX_SPLITS, f"splits in the column {table.titles[position]!r}")
    return list(filter(None, names))


def _as_split(cell: str) -> str:
    return standard_split(cell.lower())


def _padded_rows(table: Table) -> Iterator[tuple[str, list[str]]]:
    for place, cells in table.rows():
        yield place, cells + [""] * (len(table.titles) - len(cells))


def _has_suffix(name: str, suffixes: set[str]) -> bool:
    return os.path.splitext(name)[1].lower() in suffixes


def _read(reading: Reading) -> Iterator[Scene]:
    table = find_table(reading.path, is_header)
    if table is None:
        raise InputError(
            f"{reading.path}: has no header that names its columns; "
            "add a first row such as file_name,xmin,ymin,xmax,ymax,label"
        )
    reader = _Reader(table, reading)
    scenes, left_out = reader.read()
    for kind, count in left_out.counts.items():
        reading.findings.note(kind, left_out.examples[kind], count)
    columns = reader.columns
    header = f"{table.path}, line {table.line}"
    reading.findings.note_keys("column", columns.unknown, columns.absent, header)
    is_free = not (reading.images or reading.image_files)
    for scene in scenes:
        # `predict` names an image as it was given, which is from the working folder.
        beside = os.path.join(reading.path.parent, scene.file_name)
        if is_free and os.path.isfile(scene.file_name) and not os.path.exists(beside):
            scene.is_found = True
            scene.notes.append(Suspicious.IMAGE_IN_WORKING_FOLDER)
        yield scene


class _Reader:
    """Makes scenes of the rows of one split."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self.table, self.reading = table, reading
        sample = [cells for _, cells in islice(_padded_rows(table), _SAMPLE_ROWS)]
        with located(f"{table.path}, line {table.line}"):
            self.columns = columns = read_columns(table, sample, reading.box_format)
            if (ROW, "file_name") not in columns.positions and len(reading.image_files) != 1:
                raise InputError("has no column that names the image; call it file_name")
        names = [columns.cell(cells, "file_name") for cells in sample]
        self.has_suffixes = any(_has_suffix(x, IMAGE_SUFFIXES | VIDEO_SUFFIXES) for x in names)
        self.class_name: NameOf | None = None
        if reading.class_names:
            self.class_name = reading.classes.declare_ids(reading.class_names, "the list of names")
        self.mark = "."

    def read(self) -> tuple[list[Scene], Findings]:
        """Returns the scenes and what was left out, once it is clear what "1,234" means."""
        marks, doubt = self._find_marks()
        results, errors = {}, []
        for mark in marks:
            self.mark = mark
            try:
                results[mark] = self._read_rows()
            except InputError as error:  # The wrong mark reverses boxes, or splits pixels.
                errors.append(error)
        if not results:
            raise errors[0]
        return results[self._settle(doubt)] if len(results) > 1 else results.popitem()[1]

    def _find_marks(self) -> tuple[str, _Cell]:
        """Returns the decimal marks that the file may have, and the first cell that is in doubt."""
        fields = ("score", "image_width", "image_height", "frame")
        positions = [at for (_, name), at in self.columns.positions.items() if name in fields]
        for box in self.columns.boxes.values():
            positions += box.positions if len(box.positions) == 4 else ()
        seen: dict[str, _Cell] = {}
        for place, cells in _padded_rows(self.table):
            for position in positions:
                if (marks := decimal_marks(cells[position])) not in seen:
                    seen[marks] = _Cell(place, position, cells[position])
        if ".," not in seen:
            return ".", _Cell("", 0, "")
        return "".join(mark for mark in ".," if mark in seen) or ".,", seen[".,"]

    def _settle(self, doubt: _Cell) -> str:
        """Returns the decimal mark of a file that gives boxes with either, or refuses the file."""
        # Whoever separates cells by commas does not set thousands off by points.
        if self.table.delimiter == "," and "." in doubt.text:
            return "."
        # A spreadsheet writes a last decimal 0 only in a column whose cells all have decimals.
        column = (cells[doubt.position] for _, cells in _padded_rows(self.table))
        if doubt.text.endswith("0") and any(map(str.isdecimal, column)):
            return "." if "," in doubt.text else ","
        raise InputError(
            f"{doubt.place}: the mark in {doubt.text} may be a decimal or a thousands mark, and no "
            "other number tells; save the numbers without thousands marks, or with one decimal"
        )

    def _read_rows(self) -> tuple[list[Scene], Findings]:
        scenes: dict[tuple[str, int | None], Scene] = {}
        left_out, columns, split = Findings(), self.columns, self.reading.split
        rows = progress(_padded_rows(self.table), f"Reading {self.table.path.name}", unit="row")
        for place, cells in rows:
            with located(place):
                name = self._image_of(cells)
                if name is None:
                    left_out.note(DroppedInCsv.ROW_OF_NO_IMAGE, place)
                    continue
                if split and checks.as_text(self._split_of(cells), "the split") != split:
                    continue
                is_image = _has_suffix(name, IMAGE_SUFFIXES)
                frame = None if is_image else self._integer(cells, "frame")
                if (scene := scenes.get((name, frame))) is None:
                    image_id = name if frame is None else f"{name}#{frame}"
                    scene = scenes[name, frame] = new_scene(place, image_id, name, exif=True)
                    scene.graph.frame = frame
                self._state_size(scene, cells)
                if ROW in columns.boxes:
                    self._add_object(scene, cells, ROW)
                else:
                    self._add_triplet(scene, cells)
            for kind in scene.notes:
                left_out.note(kind, place)
            scene.notes.clear()
        self._finish(list(scenes.values()), left_out)
        return list(scenes.values()), left_out

    def _split_of(self, cells: list[str]) -> str:
        return _as_split(self.columns.cell(cells, "split"))

    def _image_of(self, cells: list[str]) -> str | None:
        """Returns the name of a row's image, or None for a row such as "Total,,,12"."""
        columns = self.columns
        if (ROW, "file_name") not in columns.positions:
            return str(self.reading.image_files[0])
        name = unescape_formula(columns.cell(cells, "file_name"))
        if _has_suffix(name, IMAGE_SUFFIXES | VIDEO_SUFFIXES):
            return name
        boxes = columns.boxes.items()
        has_box = any(all(cells[at] for at in box.positions) for _, box in boxes)
        has_label = any(columns.cell(cells, "label", end) for end, _ in boxes)
        if not (has_box and has_label) and re.match(r"(grand )?(total|sum)s?\b", cells[0].lower()):
            return None
        if not has_box and not (name and self._may_be_image(name)):
            return None
        if not name and not any(map(str.isdecimal, "".join(cells))):  # It may give the units.
            return None
        if not name:
            raise InputError("names no image; repeat the image's name in each of its rows")
        return check_not_rounded(name, "image's name")

    def _may_be_image(self, name: str) -> bool:
        if not self.has_suffixes:
            return True
        with suppress(InputError):
            return os.path.isfile(self.reading.find_image(checks.as_file_name(name, "it")))
        return False

    def _number(self, cells: list[str], name: str, end: str = ROW) -> float | None:
        if not (text := self.columns.cell(cells, name, end)):
            return None
        return read_number(text, self.table.titles[self.columns.positions[end, name]], self.mark)

    def _integer(self, cells: list[str], name: str, end: str = ROW) -> int | None:
        if (number := self._number(cells, name, end)) is None:
            return None
        return checks.as_integer(number, self.table.titles[self.columns.positions[end, name]], 0)

    def _state_size(self, scene: Scene, cells: list[str]) -> None:
        width, height = (self._integer(cells, name) for name in ("image_width", "image_height"))
        if not (width and height):
            return
        if scene.size not in (None, (width, height)):
            raise InputError(
                f"gives its image the size {width} x {height}, and an earlier row gave another; "
                "if those columns are not the image's size, rename them"
            )
        scene.graph.width, scene.graph.height = width, height

    def _box(self, cells: list[str], end: str) -> Box | None:
        """Returns the corners of one end's box, or None if all of its cells are empty."""
        box = self.columns.boxes[end]
        texts = [cells[position] for position in box.positions]
        if not any(texts):
            return None
        if len(texts) == 1:
            numbers: list[str] | list[float] = re.split(r"[,;\s]+", texts[0].strip("[]() "))
        else:
            titles = (self.table.titles[position] for position in box.positions)
            numbers = [read_number(*pair, self.mark) for pair in zip(texts, titles, strict=True)]
        return read_box(numbers, f"the {end}'s box" if end else "the box", box.box_format)

    def _add_object(self, scene: Scene, cells: list[str], end: str) -> Hashable | None:
        """Adds one end of a row, unless it is there already. Returns its key, if it has a box."""
        columns = self.columns
        label: str | None = unescape_formula(columns.cell(cells, "label", end))
        if (box := self._box(cells, end)) is None:
            if label:
                raise InputError(
                    f"{label!r} has no box; for an image without objects, leave the label empty too"
                )
            return None
        if label and self.class_name and label.replace(".", "", 1).isdecimal():
            label = self.class_name(label, "the class")
        track, index = columns.cell(cells, "track_id", end), self._integer(cells, "index", end)
        # A triplet repeats its objects, whereas a box has a row of its own.
        identity = track, columns.cell(cells, "id", end), box, fold(label or "")
        key = (index, identity) if end else (None, len(scene.positions))
        if key in scene.positions:
            return key
        score = self._number(cells, "score", end)
        if (end, "label") not in columns.positions:
            scene.add_unlabeled(key, box, score)
        else:
            is_crowd = columns.cell(cells, "crowd", end).lower() in ("1", "1.0", "true", "yes")
            scene.add_object(key, box, label, is_crowd, score=score)
        if track and key in scene.positions:
            is_number = re.fullmatch(r"-?\d{1,15}(\.0)?", track)
            extras = {"track_id": int(float(track)) if is_number else track}
            scene.graph.objects[-1] = replace(scene.graph.objects[-1], extras=extras)
        return key

    def _add_triplet(self, scene: Scene, cells: list[str]) -> None:
        subject, object_ = (self._add_object(scene, cells, end) for end in (SUBJECT, OBJECT))
        predicate = unescape_formula(self.columns.cell(cells, "predicate"))
        if subject is None or object_ is None:
            if predicate:
                raise InputError(f"{predicate!r} needs the boxes of both a subject and an object")
            return
        relations, count = scene.graph.relations, len(scene.graph.relations)
        scene.add_relation(subject, predicate, object_, self._number(cells, "score"))
        if len(relations) > count and (sentence := self.columns.cell(cells, "sentence")):
            relations[-1] = replace(relations[-1], sentence=unescape_formula(sentence))

    def _finish(self, scenes: list[Scene], findings: Findings) -> None:
        """Settles what shows only in all of the rows together."""
        objects = [item for scene in scenes for item in scene.graph.objects]
        if objects and all(item.label and item.label.isdecimal() for item in objects):
            place = f"{self.table.path}; --classes names its numbers"
            findings.note(Suspicious.MISSING_NAMES, place, int(self.class_name is None))
        largest = max((max(item.box) for item in objects), default=0)
        # A centre that is taken for a corner puts the far corner up to half an image further.
        if 0 < largest <= 1.5 and any(box.is_bare for box in self.columns.boxes.values()):
            raise InputError(
                f"{self.table.path}: has fractions, whose x and y are the centre for some tools "
                "and a corner for others; call the columns cx and cy, or left and top"
            )
        if 0 < largest <= _LARGEST_FRACTION:
            findings.note(SuspiciousInCsv.READ_AS_FRACTIONS, scenes[0].place, len(scenes))
            for scene in scenes:
                scene.in_fractions = True
        if (SUBJECT, "index") in self.columns.positions:
            for scene in scenes:
                _order_by_index(scene)


def _order_by_index(scene: Scene) -> None:
    """Puts the objects in the order of their stated indices, which start their keys."""
    graph = scene.graph
    indices = [key[0] or 0 for key in scene.positions if isinstance(key, tuple)]
    order = sorted(range(len(indices)), key=indices.__getitem__)
    moved = {old: new for new, old in enumerate(order)}
    graph.objects = [graph.objects[position] for position in order]
    graph.relations = [
        replace(edge, subject=moved[edge.subject], object=moved[edge.object])
        for edge in graph.relations
    ]
    scene.crowd = {moved[position] for position in scene.crowd}
    scene.positions = {key: moved[position] for key, position in scene.positions.items()}


FORMAT = Format(
    "CSV",
    _recognizes,
    _read,
    _IMAGE_FOLDERS,
    guesses_suffix=True,
    splits=_splits,
    find_parts=_find_headless,
    takes_class_names=True,
    takes_box_format=True,
)
