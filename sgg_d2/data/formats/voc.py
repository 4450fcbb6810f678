"""Reads Pascal VOC (Everingham et al., 2010), as the data set, LabelImg and Roboflow lay it out.

The files are Annotations/*.xml with the lists of ImageSets/Main/, or XML files in one folder, or in
a folder for each split. Images are looked for in JPEGImages/ and images/, and beside the files. One
that is named like the XML file wins over the file's <filename>.

- The lists are the splits. Beside "train" and "val", "trainval" is read only if it is named. Naming
  the folder Annotations/ reads all of its files, listed or not.
- Corners are read as they are stored. Polygons and turned boxes become the upright boxes around
  them, and parts and points are dropped and counted.
- Difficult objects are kept. That flag, "truncated", "occluded", and CVAT's attributes and track id
  pass through as keys of the object.
"""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element

from sgg_d2.data.findings import Dropped, DroppedKind, Findings, Suspicious
from sgg_d2.data.formats.base import Format, Part, Reading, standard_split
from sgg_d2.data.formats.folders import (
    IMAGE_FOLDERS,
    ImagePairing,
    files_below,
    find_splits,
    list_folder,
)
from sgg_d2.data.formats.scene import Box, Scene
from sgg_d2.data.formats.shapes import enclosing_box, turned_box
from sgg_d2.data.formats.xml_stream import read_elements, root_tag, text_of
from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_lines

_FILE_KEYS = ("folder", "filename", "path", "source", "owner", "size", "segmented", "object")
_FLAGS = ("difficult", "truncated", "occluded")
_SCORES = ("score", "confidence")
_OBJECT_KEYS = {
    *("name", "pose", "part", "actions", "attributes", "type", *_FLAGS, *_SCORES),
    *("bndbox", "robndbox", "polygon", "point"),
}
# A line of a list for one class, such as cat_train.txt, says after the id whether it is there.
_CLASS_LINE = re.compile(r"(.*\S)\s+(-1|0|1)")


class LeftOut(DroppedKind):
    PART = "parts of objects, such as a person's head"
    UNLISTED_FILE = "annotation files that are in no list of ImageSets"
    LISTED_WITHOUT_FILE = "images in a list of ImageSets that have no annotation file"


def _is_voc(file: Path) -> bool:
    return root_tag(file) == "annotation"


def _find_parts(path: Path) -> list[Part]:
    if path.suffix.lower() == ".txt" and path.is_file():
        return _part_of_list(path)
    parts = find_splits(path, ".xml", _is_voc)
    if len(parts) == 1 and parts[0].path.parent == path and parts[0].path.is_dir():
        splits = _splits(_lists(path))
        sums = [name for name in _lists(path) if name == "trainval" and name not in splits]
        return [Part(parts[0].path, x, True, x in sums) for x in (*splits, *sums)] or parts
    if not parts and path.name == "VOCdevkit":
        years = [found for year in list_folder(path)[0] if (found := _find_parts(year))]
        if len(years) > 1:
            raise InputError(f"{path}: has several years of VOC; name the folder of one")
        return years[0] if years else []
    return parts


def _part_of_list(file: Path) -> list[Part]:
    """Returns the split that a file of ImageSets/Main lists."""
    split = standard_split(file.stem.lower())
    for folder in Path(os.path.abspath(file)).parents[:2]:
        root = folder.parent
        if folder.name.lower() == "imagesets" and (listed := _lists(root).get(split)):
            parts = find_splits(root, ".xml", _is_voc) if listed.samefile(file) else []
            return [Part(part.path, split, True) for part in parts[:1]]
    return []


def _lists(root: Path) -> dict[str, Path]:
    """Returns the files of ImageSets/Main, or else of ImageSets, by the split that they list."""
    for sets in list_folder(root)[0]:
        if sets.name.lower() == "imagesets":
            main = [sub for sub in list_folder(sets)[0] if sub.name.lower() == "main"]
            files = list_folder(main[0] if main else sets)[1]
            lists = [file for file in files if file.suffix.lower() == ".txt" and file.is_file()]
            return {standard_split(file.stem.lower()): file for file in lists}
    return {}


def _splits(lists: dict[str, Path]) -> list[str]:
    """Returns the lists that divide the images: not those of one class, nor a sum of two others."""
    splits = [name for name in lists if "_" not in name or name.rpartition("_")[2] not in lists]
    is_redundant = "train" in splits and "val" in splits
    return [name for name in splits if not (name == "trainval" and is_redundant)]


def _listed_files(reading: Reading, split: str) -> list[Path]:
    """Returns the annotation files of one of the lists, and notes what does not match up."""
    folder, lists = reading.path, _lists(reading.path.parent)
    files = {
        file.relative_to(folder).with_suffix("").as_posix(): file
        for file in files_below(folder, [".xml"])
    }
    if [split] == _splits(lists)[:1]:  # With one split only, so that they are counted once.
        others = {"trainval", *_splits(lists)}.intersection(lists)
        listed = {file for name in others for _, file in _read_list(lists[name], files)}
        for file in files.values():
            reading.findings.note(LeftOut.UNLISTED_FILE, file, file not in listed)
    entries = list(_read_list(lists[split], files))
    for place, found in entries:
        reading.findings.note(LeftOut.LISTED_WITHOUT_FILE, place, found is None)
    return [found for _, found in entries if found]


def _read_list(path: Path, files: dict[str, Path]) -> Iterator[tuple[str, Path | None]]:
    """Yields the place of each line, and the file that it means by an id or an image's path."""
    for number, line in enumerate(read_lines(path), start=1):
        name = line.strip().strip('\ufeff"')
        if not name or (name.startswith("#") and name not in files):
            continue
        if name not in files and (match := _CLASS_LINE.fullmatch(name)):
            name = match[1]
            if match[2] == "-1":
                continue
        image = PureWindowsPath(name)
        spellings = (name, image.as_posix(), os.path.splitext(image.as_posix())[0], image.stem)
        yield f"{path}, line {number}", next((files[s] for s in spellings if s in files), None)


def _read(reading: Reading) -> Iterator[Scene]:
    if reading.split is None:
        files = list(files_below(reading.path, [".xml"], without_splits=True))
    else:
        files = _listed_files(reading, reading.split)
    # VOC's own tools go by the file's name, so <filename> is often left as it was before renaming.
    pairing = ImagePairing(reading, trusts_stated_name=False)
    for image_id, file in enumerate(files):
        if root_tag(file) not in ("annotation", None):
            reading.findings.note(Dropped.OTHER_FILE, file)
            continue
        record, lines = _read_record(file, reading.findings)
        with located(file):
            stated = text_of(record, "filename") or text_of(record, "path")
            scene = pairing.new_scene(file, image_id, stated)
            sides = {side: text_of(record, f"size/{side}") or 0 for side in ("width", "height")}
            if all(checks.as_number(text, f"<{side}>") > 0 for side, text in sides.items()):
                scene.state_size(sides)
        for line, item in zip(lines, record.findall("object"), strict=True):
            place = f"{file}, line {line}"
            reading.findings.note_keys("object", (key.tag for key in item), _OBJECT_KEYS, place)
            with located(place):
                _add_object(scene, item)
        yield scene


def _read_record(file: Path, findings: Findings) -> tuple[Element, list[int]]:
    """Returns a file's <annotation>, and the line on which each of its objects starts."""
    record, lines = Element("annotation"), []
    for line, element in read_elements(file):
        findings.note_keys("annotation", [element.tag], _FILE_KEYS, file)
        if element.tag == "object":
            lines.append(line)
            with located(file):
                check_limit(len(lines), MAX_OBJECTS_PER_RECORD, "objects or more")
        if element.tag in _FILE_KEYS:
            record.append(element)
    return record, lines


def _add_object(scene: Scene, item: Element) -> None:
    scene.notes += [LeftOut.PART] * len(item.findall("part"))
    extras: dict[str, Any] = {
        flag: True for flag in _FLAGS if text_of(item, flag).lower() in ("1", "true", "yes")
    }
    # This is where CVAT puts what VOC has no place for.
    attributes = {
        text_of(attribute, "name"): text_of(attribute, "value")
        for attribute in item.iterfind("attributes/attribute")
    }
    degrees = checks.as_number(attributes.pop("rotation", "") or 0, "the rotation") % 360
    if track := attributes.pop("track_id", ""):
        extras["track_id"] = checks.as_integer(track, "the track_id")
    if attributes:
        extras["attributes"] = attributes
    scores = [_number(item, key) for key in _SCORES if text_of(item, key)]
    shapes = item.findall("bndbox") or item.findall("robndbox") or item.findall("polygon")
    if not shapes and item.find("point") is None:
        raise InputError("<object> has no <bndbox>")
    if not shapes:
        scene.notes.append(Dropped.NOT_A_BOX)
    for shape in shapes:
        if shape.tag != "bndbox" or degrees:
            scene.notes.append(Suspicious.ENCLOSED_SHAPE)
        box = turned_box(_box(shape), degrees) if degrees else _box(shape)
        score = scores[0] if scores else None
        scene.add_object(
            len(scene.positions), box, text_of(item, "name"), score=score, extras=extras
        )


def _box(shape: Element) -> Box:
    if shape.tag == "bndbox":
        corners = [_number(shape, key) for key in ("xmin", "ymin", "xmax", "ymax")]
        return checks.as_box(corners, "<bndbox>")
    if shape.tag == "robndbox":  # Of roLabelImg, whose angle is in radians.
        x, y, width, height, angle = (_number(shape, k) for k in ("cx", "cy", "w", "h", "angle"))
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return turned_box(box, math.degrees(angle))
    # A polygon has <x1>, <y1>, <x2> and so on, or else a <pt> with <x> and <y> for each point.
    xs, ys = (
        [
            checks.as_number(value.text, f"<{value.tag}>")
            for value in shape.iter()
            if value.tag.rstrip("0123456789") == axis
        ]
        for axis in "xy"
    )
    if len(xs) != len(ys):
        raise InputError(f"<polygon> has {len(xs)} values of x, but {len(ys)} of y")
    return enclosing_box(zip(xs, ys, strict=True))


def _number(element: Element, key: str) -> float:
    if element.find(key) is None:
        raise InputError(f"<{element.tag}> has no <{key}>")
    return checks.as_number(text_of(element, key), f"<{key}>")


FORMAT = Format(
    "Pascal VOC",
    lambda file: False,  # Or each file would be a split of its own.
    _read,
    IMAGE_FOLDERS,
    guesses_suffix=True,
    find_parts=_find_parts,
)
