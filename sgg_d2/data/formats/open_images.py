"""Reads Open Images (Kuznetsova et al., 2020): the official CSV, and the preprocessed JSON.

Images are looked for in SPLIT/ and images/, and beside the file. Boxes fit the stored pixels.

- The relations' CSV takes its class names from any *class*.csv or *description*.csv beside it.
  Without those, ids such as /m/01g317 are the names. A row with the predicate "is" gives its
  subject as an object, and no relation. Boxes are fractions of the image, so `data convert` leaves
  out an absent image, and training refuses it.
- The JSON is a vrd-SPLIT-anno.json, with its names in categories_dict.json.
"""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path

from sgg_d2.data.findings import Dropped, Suspicious
from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.csv_rows import (
    DELIMITERS,
    SUFFIXES,
    check_not_rounded,
    find_table,
    read_rows,
    simplified,
)
from sgg_d2.data.formats.json_stream import read_entries, read_lists
from sgg_d2.data.formats.scene import Scene, new_scene
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.utils import checks

_CORNERS = ("XMin", "YMin", "XMax", "YMax")
_COLUMNS = (
    "ImageID",
    *(column + end for end in "12" for column in ("LabelName", *_CORNERS)),
    "RelationshipLabel",
)
_MACHINE_ID = re.compile("/[mg]/")
_IMAGE_FOLDERS = ("{split}", "images", "images/{split}", "../images", "../{split}", ".")


def _is_header(columns: list[str]) -> bool:
    return "imageid" in columns and (
        "labelname1" in columns or ("relationshiplabel" in columns and "subject" not in columns)
    )


def has_own_columns(columns: list[str]) -> bool:
    """Returns whether a simplified header is that of Open Images' relations, or of its boxes."""
    return _is_header(columns) or {"imageid", "labelname", "isgroupof"}.issubset(columns)


def _recognizes_csv(file: Candidate) -> bool:
    return file.suffix in SUFFIXES and find_table(file.path, _is_header) is not None


def _read_table(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    table = find_table(path, _is_header)
    assert table is not None, "the file was recognized by its header"
    header = table.columns
    if wrong := [name for name in _COLUMNS if header.count(simplified(name)) != 1]:
        raise InputError(f"{path}, line {table.line}: needs one column each of {abridged(wrong)}")
    positions = {name: header.index(simplified(name)) for name in _COLUMNS}
    for place, cells in table.rows():
        if len(cells) <= max(positions.values()):
            raise InputError(f"{place}: has {len(cells)} cells, but the header has {len(header)}")
        yield place, {name: cells[position] for name, position in positions.items()}


def _read_csv(reading: Reading) -> Iterator[Scene]:
    names = _ClassNames(reading)
    scenes: dict[str, Scene] = {}  # An image's rows need not be together.
    for place, row in _read_table(reading.path):
        with located(place):
            image_id = check_not_rounded(checks.as_text(row["ImageID"], "ImageID"), "ImageID")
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
