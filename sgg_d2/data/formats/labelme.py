"""Reads the JSON file that labelme, and X-AnyLabeling after it, saves for each image.

The files lie in one folder, or in a folder for each split. An image is looked for at its file's
"imagePath", beside the file, and in images/. It must be a file, since "imageData" is not read.

- Circles, polygons, masks and turned boxes become the upright boxes around them. Polygons and masks
  with one label and one "group_id" are one object.
- Points, lines, tags and the regions __ignore__ and _background_ are dropped and counted.
- A shape's "group_id", flags, attributes and description pass through as keys of its object.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Dropped, DroppedKind, Suspicious, SuspiciousKind
from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.folders import IMAGE_FOLDERS, ImagePairing, files_below, find_splits
from sgg_d2.data.formats.scene import Box, Scene
from sgg_d2.data.formats.shapes import Point, enclosing_box
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json

_FILE_KEYS = {
    *("version", "flags", "shapes", "imagePath", "imageData", "imageWidth", "imageHeight"),
    *("lineColor", "fillColor", "description", "text", "checked", "tags"),
}
_PASSED_ON = ("group_id", "description", "difficult", "attributes", "kie_linking")
_SHAPE_KEYS = {
    *("label", "points", "shape_type", "flags", "mask", "score", *_PASSED_ON),
    *("line_color", "fill_color", "locked", "direction", "text", "cuboid3d"),
}
_ENCLOSING = (
    *("rectangle", "circle", "polygon", "mask"),
    *("oriented_rectangle", "rotation", "quadrilateral", "cuboid"),
)
_ENCLOSING_NOTHING = ("point", "points", "line", "linestrip")
_NO_CLASS = ("__ignore__", "_background_")


class LeftOut(DroppedKind):
    EMBEDDED_IMAGE = (
        "the pixels of images that exist only inside their annotation file, as 'imageData'; "
        "decode that base64 text into the file that 'imagePath' names, or name the images' folder"
    )
    IGNORED_REGION = "regions labelled __ignore__ or _background_"


class Doubt(SuspiciousKind):
    JOINED_PIECE = "polygons and masks joined to another of their label and group_id, as one object"


def _is_labelme(path: Path) -> bool:
    file = Candidate(path)
    is_typical = file.has_key(1, "imagePath", "imageData", "flags") or file.has_key(3, "points")
    return file.has_key(1, "shapes") and is_typical


def _read(reading: Reading) -> Iterator[Scene]:
    pairing = ImagePairing(reading, trusts_stated_name=True)
    for image_id, file in enumerate(files_below(reading.path, [".json"], without_splits=True)):
        record = read_json(file)
        if not isinstance(record, dict) or not ("shapes" in record or "imagePath" in record):
            reading.findings.note(Dropped.OTHER_FILE, file)
            continue
        with located(file):
            checks.as_mapping(record, "the file", "shapes")
            reading.findings.note_keys("file", record, _FILE_KEYS, file)
            stated = checks.as_name(record.get("imagePath"), "'imagePath'")
            stated = stated and checks.as_file_name(stated, "'imagePath'")
            scene = pairing.new_scene(file, image_id, stated)
            if record.get("imageData") and not scene.is_found and not reading.image_files:
                scene.notes.append(LeftOut.EMBEDDED_IMAGE)
            width, height = (_side(record, key) for key in ("imageWidth", "imageHeight"))
            scene.state_size({"width": width, "height": height})
            tags = [*_raised_flags(record), *checks.as_list(record.get("tags") or [], "'tags'")]
            scene.notes += [Dropped.IMAGE_TAG] * len(tags)
            for number, shape in enumerate(checks.as_list(record["shapes"], "'shapes'")):
                with located(f"shape {number}"):
                    checks.as_mapping(shape, "the shape", "label", "points")
                    reading.findings.note_keys("shape", shape, _SHAPE_KEYS, file)
                    _add_shape(scene, number, shape)
        yield scene


def _side(record: dict[str, Any], key: str) -> int | None:
    """Returns the width or height, which X-AnyLabeling gives as -1 where it does not know it."""
    side = checks.as_integer(record.get(key) or 0, repr(key))
    return side if side > 0 else None


def _raised_flags(holder: dict[str, Any]) -> list[str]:
    flags = checks.as_mapping(holder.get("flags") or {}, "'flags'")
    return [name for name, is_raised in flags.items() if is_raised]


def _add_shape(scene: Scene, number: int, shape: dict[str, Any]) -> None:
    # The first versions drew only polygons, and did not say so.
    kind = checks.as_name(shape.get("shape_type"), "'shape_type'").strip().lower() or "polygon"
    label = shape["label"]
    label = str(label) if type(label) is int else checks.as_name(label, "'label'")
    if kind in _ENCLOSING_NOTHING or label in _NO_CLASS:
        scene.notes.append(LeftOut.IGNORED_REGION if label in _NO_CLASS else Dropped.NOT_A_BOX)
        return
    if kind not in _ENCLOSING:
        raise unknown_name("shape_type", kind, _ENCLOSING + _ENCLOSING_NOTHING)
    box = _box(kind, [_point(point) for point in checks.as_list(shape["points"], "'points'")])
    if kind != "rectangle":
        scene.notes.append(Suspicious.ENCLOSED_SHAPE)

    key: Hashable = number
    # This is how labelme outlines an object that something else cuts in two.
    if kind in ("polygon", "mask") and shape.get("group_id") is not None:
        key = label, checks.as_id(shape["group_id"], "'group_id'")
    if key in scene.positions:
        _join(scene, scene.positions[key], box)
        return
    score = None if shape.get("score") is None else checks.as_number(shape["score"], "'score'")
    extras = {name: shape[name] for name in _PASSED_ON if shape.get(name)}
    if shape.get("group_id") == 0:
        extras["group_id"] = 0
    if flags := _raised_flags(shape):
        extras["flags"] = flags
    scene.add_object(key, box, label, score=score, extras=extras)


def _point(point: Any) -> Point:
    x, y = checks.as_tuple(point, "each point", 2)
    return checks.as_number(x, "each point's x"), checks.as_number(y, "each point's y")


def _box(kind: str, points: list[Point]) -> Box:
    if kind == "circle":
        if len(points) != 2:
            raise InputError(
                f"a circle needs its centre and one more point, not {len(points)} points"
            )
        (x, y), radius = points[0], math.dist(*points)
        points = [(x - radius, y - radius), (x + radius, y + radius)]
    return enclosing_box(points)


def _join(scene: Scene, position: int, box: Box) -> None:
    """Widens the object at `position` to enclose another piece of it."""
    first = scene.graph.objects[position]
    whole = enclosing_box([first.box[:2], first.box[2:], box[:2], box[2:]])
    scene.graph.objects[position] = replace(first, box=whole)
    scene.notes.append(Doubt.JOINED_PIECE)


FORMAT = Format(
    "labelme",
    lambda file: False,  # Or each file would be a split of its own.
    _read,
    IMAGE_FOLDERS,
    guesses_suffix=True,
    find_parts=lambda path: find_splits(path, ".json", _is_labelme),
)
