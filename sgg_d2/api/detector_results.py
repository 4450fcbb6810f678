"""Reads the boxes, labels and scores out of what other libraries' detectors return.

Results are recognised by their attributes and keys. None of those libraries is imported, since
they may be absent, and since importing ultralytics replaces `PIL.Image.open`.
"""

import re
import reprlib
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sgg_d2.errors import InputError, abridged
from sgg_d2.utils import checks

ClassNames = Sequence[str] | Mapping[int, str] | Mapping[str, str]

# A plain "background" is left out, as some data sets do have such a class.
_PLACEHOLDER = re.compile(r"n/a|_+(background|ignore)_+|no[ _-]object|", re.IGNORECASE)
_ACCEPTED = (
    "rows of x1, y1, x2, y2, or one image's result from detectron2, torchvision, transformers, "
    "ultralytics or supervision"
)


@dataclass(frozen=True)
class FoundObjects:
    """What a detector found in one image, in its own order.

    Attributes:
        boxes: A list of x1, y1, x2, y2 for each object. The corners have not been checked.
        labels: Each object's name, or its class number if no names are known, or None if it has
            neither. The whole is None if there are objects and none has a label.
        scores: Each object's score or None, and likewise None as a whole.
        image_size: The height and width that the boxes refer to, if the result states them.
    """

    boxes: list[Any]
    labels: list[str | int | None] | None
    scores: list[float | None] | None
    image_size: tuple[int, int] | None


@dataclass(frozen=True)
class _Columns:
    """The parts of a result, each still in the type that its library uses."""

    boxes: Any
    classes: Any = None  # Each box's class number or name.
    scores: Any = None
    box_names: Any = None  # Each box's name, where the result has both.
    class_names: Any = None  # The name of each class number.
    image_size: Any = None


def read_detector_result(
    result: Any,
    labels: Any = None,
    class_names: ClassNames | None = None,
    meant: Container[str] = (),
) -> FoundObjects:
    """Turns one image's detections into plain lists, whichever library made them.

    Args:
        result: Rows of corners as a list, an array or a tensor; dicts with a "box", and maybe a
            "label" and a "score"; or a result of detectron2, torchvision, transformers,
            ultralytics or supervision. A list that holds one such result is read as that result.
        labels: A name or a class number for each box. They replace the result's own labels.
        class_names: The name of each class number, as a sequence or a dict. They replace the
            result's own names. Where there are neither, class numbers stay numbers.
        meant: Names in lower case that are not refused as placeholders, as "n/a" would be.

    Returns:
        The boxes with their labels and scores, and the size of the image if the result has it.

    Raises:
        InputError: The result is of an unknown kind, has no boxes or covers several images; its
            parts differ in length; or a class number has no real name.
    """
    columns = _read_columns(result)
    boxes = _read_rows(columns.boxes)
    scores = [
        None if score is None else checks.as_number(score, f"score {index}")
        for index, score in enumerate(_per_box(columns.scores, len(boxes), "scores"))
    ]
    found_labels = _read_labels(columns, len(boxes), labels, class_names, meant)
    return FoundObjects(
        boxes, _unless_blank(found_labels), _unless_blank(scores), _read_size(columns.image_size)
    )


def _read_columns(result: Any) -> _Columns:
    """Finds the parts of a result of any kind."""
    if isinstance(result, Mapping):
        return _from_dict(result)
    if _has(result, "image_size", "get_fields"):  # detectron2's Instances.
        fields = result.get_fields()
        if "pred_boxes" not in fields:
            raise InputError("the Instances have no pred_boxes")
        parts = fields["pred_boxes"], fields.get("pred_classes"), fields.get("scores")
        return _Columns(*parts, image_size=result.image_size)
    if _has(result, "boxes", "names"):
        return _from_ultralytics(result)
    if _has(result, "xyxy", "cls"):  # The boxes of ultralytics' Results, upright or turned.
        size = getattr(result, "orig_shape", None)
        return _Columns(result.xyxy, result.cls, getattr(result, "conf", None), image_size=size)
    if _has(result, "xyxy", "class_id"):  # supervision's Detections.
        names = (getattr(result, "data", None) or {}).get("class_name")
        return _Columns(result.xyxy, result.class_id, getattr(result, "confidence", None), names)
    items = _plain(result)
    if not isinstance(items, list | tuple):
        raise InputError(f"boxes must be {_ACCEPTED}, not a {type(result).__name__}")
    return _from_list(items)


def _from_dict(result: Mapping[str, Any]) -> _Columns:
    """Reads the dict of DefaultPredictor, of torchvision or of transformers' post-processing."""
    fields = dict(result)  # Grounding DINO's own dict warns when its "labels" are read.
    if "instances" in fields:
        return _read_columns(fields["instances"])
    if "boxes" not in fields:
        is_raw = {"logits", "pred_boxes"} <= fields.keys()
        hint = "post-process the model's output first" if is_raw else f"pass {_ACCEPTED}"
        keys = abridged(map(repr, fields)) or "nothing"
        raise InputError(f"the dict has no 'boxes', but {keys}; {hint}")
    columns = _Columns(*(fields.get(key) for key in ("boxes", "labels", "scores", "text_labels")))
    if _plain(columns.boxes) == []:  # Grounding DINO then gives one empty name.
        return _Columns([])
    return columns


def _from_ultralytics(result: Any) -> _Columns:
    """Reads a `Results`. Turned boxes become the upright ones that enclose them."""
    boxes = getattr(result, "obb", None) if result.boxes is None else result.boxes
    if boxes is None:
        raise InputError("the result has no boxes, as a classifier's has none; use a detector")
    size = getattr(result, "orig_shape", None)
    return replace(_read_columns(boxes), class_names=result.names, image_size=size)


def _from_list(items: Sequence[Any]) -> _Columns:
    """Reads a list that has an item for each image, a dict for each object, or rows of corners."""
    if items and all(map(_is_whole_image, items)):
        if len(items) > 1:
            raise InputError(
                f"boxes holds the results of {len(items)} images; pass this image's alone, "
                "such as results[0]"
            )
        return _read_columns(items[0])
    if not any(isinstance(item, Mapping) for item in items):
        return _Columns(items)
    for index, item in enumerate(items):
        if not isinstance(item, Mapping):
            raise InputError(f"object {index} is not a dict, as others are: {reprlib.repr(item)}")
        if "box" not in item:
            raise InputError(
                f"object {index} has no 'box', but {abridged(map(repr, item)) or 'nothing'}; "
                "a classifier's result has no boxes"
            )
    # The second key of each pair, and "name", are those of ultralytics' summary().
    return _Columns(
        boxes=[_corners(item["box"], index) for index, item in enumerate(items)],
        classes=[item.get("label", item.get("class")) for item in items],
        scores=[item.get("score", item.get("confidence")) for item in items],
        box_names=[item.get("label", item.get("name")) for item in items],
    )


def _is_whole_image(item: Any) -> bool:
    """Says whether an item of a list is all of an image's result, rather than one object."""
    if isinstance(item, Mapping):
        return "boxes" in item or "instances" in item
    if any(hasattr(item, name) for name in ("boxes", "xyxy", "get_fields")):
        return True
    rows = _plain(item)
    return isinstance(rows, list | tuple) and all(
        isinstance(row, Mapping) or (isinstance(row, list | tuple) and len(row) >= 4)
        for row in rows
    )


def _corners(box: Any, index: int) -> Any:
    """Gives a box as a row, if its corners are the values of a dict."""
    if not isinstance(box, Mapping):
        return box
    if all(f"{axis}{corner}" in box for axis in "xy" for corner in "1234"):  # A turned box.
        name = f"each corner of box {index}"
        xs, ys = ([checks.as_number(box[axis + n], name) for n in "1234"] for axis in "xy")
        return [min(xs), min(ys), max(xs), max(ys)]
    for keys in (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax")):
        if all(key in box for key in keys):
            return [box[key] for key in keys]
    raise InputError(
        f"box {index} must have x1, y1, x2, y2 or xmin, ymin, xmax, ymax, not {reprlib.repr(box)}"
    )


def _read_rows(boxes: Any) -> list[list[Any]]:
    """Gives the boxes as lists, and refuses a detector's table that has more than corners."""
    rows = []
    for index, box in enumerate(checks.as_list(_plain(boxes), "boxes")):
        row = checks.as_list(checks.unwrapped(box), f"box {index}")
        if len(row) in (6, 7):  # Libraries disagree on the order of the other columns.
            raise InputError(
                f"box {index} has {len(row)} numbers, not four corners. Pass the detector's whole "
                "result, or the corners and the classes apart: for YOLO's rows, "
                "boxes=rows[:, :4], labels=rows[:, -1] and class_names"
            )
        rows.append([checks.unwrapped(corner) for corner in row])
    return rows


def _read_labels(
    columns: _Columns,
    count: int,
    labels: Any,
    class_names: ClassNames | None,
    meant: Container[str],
) -> list[str | int | None]:
    """Gives each of `count` boxes its label. What the caller passed outranks the result's own."""
    if labels is not None:
        chosen = _as_labels(labels, count)
        if not any(isinstance(label, int) for label in chosen):
            return chosen
    classes, box_names = (_as_labels(x, count) for x in (columns.classes, columns.box_names))
    pairs = list(zip(classes, box_names, strict=True))
    if labels is None:
        chosen = [
            label if name is None or (class_names is not None and isinstance(label, int)) else name
            for label, name in pairs
        ]
    if class_names is not None:
        return _named(chosen, class_names, "class_names", meant)
    carried = columns.class_names
    if carried is None and labels is not None:
        carried = {n: name for n, name in pairs if isinstance(n, int) and isinstance(name, str)}
    return _named(chosen, carried, "the result") if carried else chosen


def _as_labels(values: Any, count: int) -> list[str | int | None]:
    """Gives `count` labels as plain strings and integers."""
    labels: list[str | int | None] = []
    for index, label in enumerate(_per_box(values, count, "labels")):
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if isinstance(label, bool) or not isinstance(label, str | int | None):
            raise InputError(
                f"label {index} must be a name or a class number, not {reprlib.repr(label)}"
            )
        labels.append(label)
    return labels


def _named(
    labels: list[str | int | None], names: Any, source: str, meant: Container[str] = ()
) -> list[str | int | None]:
    """Replaces the class numbers among the labels by names, whose `source` errors mention."""
    if not any(isinstance(label, int) for label in labels):
        return labels
    entries = names.items() if isinstance(names, Mapping) else enumerate(_listed(names, source))
    table = {str(number): name for number, name in entries}  # JSON makes strings of the keys.

    def name_of(number: int) -> str:
        name = table.get(str(number))
        if not isinstance(name, str):
            known = abridged(table, 3) or "no class"
            raise InputError(f"class {number} has no name in {source}, which names {known}")
        if _PLACEHOLDER.fullmatch(name.strip()) and name.strip().casefold() not in meant:
            raise InputError(
                f"class {number} is the placeholder {name!r} in {source}. The list is probably "
                "off by one, or another model's: pass the detector's own names as class_names"
            )
        return str(name)

    return [name_of(label) if isinstance(label, int) else label for label in labels]


def _read_size(size: Any) -> tuple[int, int] | None:
    """Gives a result's height and width as integers."""
    if size is None:
        return None
    name = "the result's image size"
    sides = checks.as_tuple(checks.unwrapped(size), name, 2)
    height, width = (checks.as_integer(side, name, minimum=1) for side in sides)
    return height, width


def _per_box(values: Any, count: int, name: str) -> list[Any]:
    """Gives one plain value for each of `count` boxes, which is None if there are no values."""
    items = [None] * count if values is None else _listed(values, name)
    if len(items) != count:
        raise InputError(f"there are {count} boxes and {len(items)} {name}")
    return [item[0] if isinstance(item, list) and len(item) == 1 else item for item in items]


def _listed(values: Any, name: str) -> list[Any]:
    """Gives the items of any ordered collection as plain values."""
    values = checks.unwrapped(values)
    is_unordered = isinstance(values, set | frozenset | Mapping)
    if is_unordered or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, not {reprlib.repr(values)}")
    return [checks.unwrapped(value) for value in values]


def _plain(boxes: Any) -> Any:
    """Gives an array, a tensor or detectron2's `Boxes` as lists, and anything else as it is."""
    return checks.unwrapped(getattr(boxes, "tensor", boxes))


def _unless_blank(values: list[Any]) -> list[Any] | None:
    """Gives the values, or None if there are some and each of them is None."""
    return None if values and all(value is None for value in values) else values


def _has(value: Any, *attributes: str) -> bool:
    return all(hasattr(value, attribute) for attribute in attributes)
