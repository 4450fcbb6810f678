"""Reads Open Images (Kuznetsova et al., 2020): the official CSV, and the preprocessed JSON."""

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sgg_d2.data.findings import Dropped, Suspicious
from sgg_d2.data.formats.base import Candidate, Format, Reading, Scene, new_scene
from sgg_d2.data.formats.csv_rows import DELIMITERS, read_rows
from sgg_d2.data.formats.json_stream import read_entries, read_lists
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.utils import checks

_CORNERS = ("XMin", "YMin", "XMax", "YMax")
_COLUMNS = (
    "ImageID",
    *(column + end for end in "12" for column in ("LabelName", *_CORNERS)),
    "RelationshipLabel",
)
_MAX_TITLE_ROWS = 20
_MACHINE_ID = re.compile("/[mg]/")
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"\d([.,]\d+)?E[+-]\d+")
_IMAGE_FOLDERS = ("{split}", "images", "images/{split}", "../images", "../{split}", ".")


def _recognizes_csv(file: Candidate) -> bool:
    if file.suffix in (".csv", ".tsv", ".txt"):
        with suppress(InputError):
            return _find_header(file.path) is not None
    return False


def _find_header(path: Path) -> tuple[str, int, list[str]] | None:
    """Returns the delimiter, and the line number and simplified cells of the header, if any."""
    for delimiter in DELIMITERS:
        for line, cells in islice(read_rows(path, delimiter), _MAX_TITLE_ROWS):
            header = list(map(_simplified, cells))
            if "imageid" in header and ("labelname1" in header or "relationshiplabel" in header):
                return delimiter, line, header
    return None


def _simplified(column: str) -> str:
    return re.sub(r"[\s_-]", "", column).lower()


def _read_table(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    found = _find_header(path)
    assert found is not None, "the file was recognized by its header"
    delimiter, header_line, header = found
    if wrong := [name for name in _COLUMNS if header.count(_simplified(name)) != 1]:
        raise InputError(f"{path}, line {header_line}: needs one column each of {abridged(wrong)}")
    positions = {name: header.index(_simplified(name)) for name in _COLUMNS}
    for line, cells in read_rows(path, delimiter):
        if line <= header_line or cells[positions["ImageID"] :][:1] == ["ImageID"]:
            continue  # Joined files repeat their header.
        place = f"{path}, line {line}"
        if len(cells) <= max(positions.values()) or any(cells[len(header) :]):
            raise InputError(f"{place}: has {len(cells)} cells, but the header has {len(header)}")
        yield place, {name: cells[position] for name, position in positions.items()}


def _read_csv(reading: Reading) -> Iterator[Scene]:
    names = _ClassNames(reading)
    scenes: dict[str, Scene] = {}  # An image's rows need not be together.
    for place, row in _read_table(reading.path):
        with located(place):
            image_id = checks.as_text(row["ImageID"], "ImageID")
            if _ROUNDED_BY_A_SPREADSHEET.fullmatch(image_id):
                raise InputError(
                    f"the ImageID {image_id} was turned into a number; keep it as text"
                )
            if image_id not in scenes:
                scenes[image_id] = new_scene(place, image_id, f"{image_id}.jpg", exif=False)
                scenes[image_id].in_fractions = True
            scene = scenes[image_id]
            subject = _add_object(scene, row, "1", names)
            predicate = checks.as_text(row["RelationshipLabel"], "RelationshipLabel")
            if predicate.lower() == "is":
                reading.findings.note(Dropped.ATTRIBUTE_ROW, place)
            else:
                scene.add_relation(subject, predicate, _add_object(scene, row, "2", names))
    yield from scenes.values()


class _ClassNames(dict[str, str]):
    """The names of machine ids, from the description files. An unknown id stands for itself."""

    def __init__(self, reading: Reading) -> None:
        self.findings = reading.findings
        for path in sorted(reading.names_folder.glob("*.csv")):
            if path != reading.path and re.search("class|description", path.name.lower()):
                self.update(_read_descriptions(path))

    def __missing__(self, label: str) -> str:
        if _MACHINE_ID.match(label):
            self.findings.note(Suspicious.UNDESCRIBED_CLASS, label)
        return self.setdefault(label, label)


def _read_descriptions(path: Path) -> Iterator[tuple[str, str]]:
    for delimiter in DELIMITERS:
        for _, cells in read_rows(path, delimiter):
            if len(cells) > 1 and re.fullmatch(r"/[mg]/\w+", cells[0]) and cells[1]:
                yield cells[0], cells[1]


def _add_object(scene: Scene, row: dict[str, str], end: str, names: _ClassNames) -> Hashable:
    box = checks.as_box([_fraction(row, corner + end) for corner in _CORNERS], f"box {end}")
    label = checks.as_text(row[f"LabelName{end}"], f"LabelName{end}")
    return scene.merge_object(box, names[label])


def _fraction(row: dict[str, str], column: str) -> float:
    # No value reaches a thousand, so a comma can only be a decimal one.
    value = checks.as_number(row[column].replace(",", "."), column)
    if not -0.01 <= value <= 1.01:
        raise InputError(f"{column} is {row[column]}, but must be a fraction of the image, 0 to 1")
    return value


def _read_json(reading: Reading) -> Iterator[Scene]:
    names_file = reading.names_folder / "categories_dict.json"
    names = read_lists(names_file, "obj", "rel")
    class_name = reading.classes.declare(names["obj"], names_file)
    predicate_name = reading.predicates.declare(names["rel"], names_file)
    for number, record in read_entries(reading.path):
        place = f"{reading.path}, record {number}"
        with located(place):
            checks.as_mapping(record, "the record", "img_fn", "img_size", "bbox", "det_labels")
            image_id = checks.as_id(record["img_fn"], "'img_fn'")
            scene = new_scene(place, image_id, f"{image_id}.jpg", exif=False)
            width, height = checks.as_tuple(record["img_size"], "'img_size'", 2)
            scene.state_size({"width": width, "height": height})
            count = scene.add_parallel_objects(record["bbox"], record["det_labels"], class_name)
            scene.add_rows(record.get("rel") or [], range(count), predicate_name)
        yield scene


CSV_FORMAT = Format(
    "Open Images CSV", _recognizes_csv, _read_csv, _IMAGE_FOLDERS, guesses_suffix=True
)
JSON_FORMAT = Format(
    "Open Images JSON",
    lambda file: file.has_key(2, "img_fn", "det_labels"),
    _read_json,
    _IMAGE_FOLDERS,
    guesses_suffix=True,
)
