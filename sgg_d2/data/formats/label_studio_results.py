"""Reads the result of a Label Studio annotation: its regions and the relations between them.

A result is a flat list of entries. Those with one id describe one region, such as a "rectangle"
and its "labels". Coordinates are percentages of the upright image's width and height.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from sgg_d2.data.findings import Dropped, DroppedKind, Findings, Suspicious
from sgg_d2.data.formats.scene import Box, Scene
from sgg_d2.data.formats.shapes import enclosing_box, turned_box
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.utils import checks

_Entry = dict[str, Any]

_SHAPE_KEYS = {
    "rectangle": ("x", "y", "width", "height"),
    "ellipse": ("x", "y", "radiusX", "radiusY"),
    "polygon": ("points",),
}
# fmt: off
_ENTRY_KEYS = frozenset((
    "id", "type", "value", "from_name", "to_name", "source", "origin", "original_width",
    "original_height", "image_rotation", "item_index", "score", "meta", "readonly", "hidden",
    "parentID", "parent_id", "from_id", "to_id", "direction", "labels", "label_scores",
))
# fmt: on
# What can be said of a region besides its class. Each is the type, and the key of its value.
_ATTRIBUTES = {
    "choices": "choices",
    "taxonomy": "taxonomy",
    "textarea": "text",
    "number": "number",
    "rating": "rating",
    "datetime": "datetime",
}
_DIRECTIONS = {"right": [(0, 1)], "left": [(1, 0)], "bi": [(0, 1), (1, 0)]}


class DroppedFromResult(DroppedKind):
    """The parts of a result that are left out."""

    UNREAD_REGION = "brush masks, and regions of videos, sound or text"
    FURTHER_LABEL = "labels of a region besides its first"


class Result:
    """The regions and relations of one annotation or prediction.

    Attributes:
        regions: the entries of each region, under its id.
        relations: the entries that join two regions.
    """

    def __init__(self, entries: Any) -> None:
        self.regions: dict[Hashable, list[_Entry]] = defaultdict(list)
        self.relations: list[_Entry] = []
        for position, entry in enumerate(checks.as_list(entries or [], "'result'")):
            with located(f"entry {position} of the result"):
                kind = checks.as_text(checks.as_mapping(entry, "it", "type")["type"], "'type'")
                if kind.lower() == "relation":
                    self.relations.append(checks.as_mapping(entry, "it", "from_id", "to_id"))
                    continue
                checks.as_mapping(checks.as_mapping(entry, "it", "value")["value"], "'value'")
                key = position if entry.get("id") is None else checks.as_id(entry["id"], "'id'")
                self.regions[key].append(entry)

    def _shapes(self) -> Iterator[_Entry]:
        return (entry for entries in self.regions.values() for entry in entries if _shape(entry))

    def has_labels(self) -> bool:
        """Returns whether any region has a class."""
        return any(any(map(_shape, region)) and _labels(region) for region in self.regions.values())

    def note_keys(self, findings: Findings, place: str) -> None:
        """Notes the keys of the entries that Label Studio does not define."""
        for entries in (*self.regions.values(), self.relations):
            for entry in entries:
                findings.note_keys("result", entry, _ENTRY_KEYS, place)

    def image_tag(self) -> str | None:
        """Returns the name that the labelling config gives to the image with the regions."""
        tags, items = (
            {str(entry[key]) for entry in self._shapes() if entry.get(key) not in (None, "")}
            for key in ("to_name", "item_index")
        )
        if len(tags) > 1 or len(items) > 1:
            found = f"'to_name' {abridged(map(repr, sorted(tags)))}" if len(tags) > 1 else "a list"
            raise InputError(
                f"has regions on several images ({found}); give each a task of its own"
            )
        return min(tags, default=None)

    def size(self) -> tuple[int, int] | None:
        """Returns the image's stated size. The editor states 1 x 1 if the image had not loaded."""
        for entry in self._shapes():
            width, height = (
                checks.as_integer(entry.get(key) or 0, repr(key), 0)
                for key in ("original_width", "original_height")
            )
            if width * height > 1:
                return width, height
        return None

    def add_to(self, scene: Scene, *, with_scores: bool, needs_labels: bool) -> None:
        """Adds the objects and relations to a scene, in fractions if that has no size.

        Args:
            scene: the image's scene.
            with_scores: whether to keep the scores.
            needs_labels: whether a region without a label is dropped, or is a bare box.
        """
        for key, entries in self.regions.items():
            with located(f"region {key}"):
                _add_region(scene, key, entries, with_scores, needs_labels)
        for entry in self.relations:
            ends = [checks.as_id(entry[key], repr(key)) for key in ("from_id", "to_id")]
            with located("the relation from {} to {}".format(*ends)):
                _add_relation(scene, ends, entry, with_scores)
        relations = scene.graph.relations
        if all(relation.score is not None for relation in relations):
            relations.sort(key=lambda relation: -(relation.score or 0))


def _shape(entry: _Entry) -> str | None:
    """Returns "rectangle", "ellipse" or "polygon" if an entry draws one, with or without labels."""
    kind = entry["type"].lower().removesuffix("labels")
    if not kind:  # The entry of a separate Labels tag repeats the coordinates.
        keys = entry["value"].keys()
        return next((name for name, needed in _SHAPE_KEYS.items() if keys >= set(needed)), None)
    return kind if kind in _SHAPE_KEYS else None


def _labels(entries: list[_Entry]) -> list[str]:
    """Returns a region's labels, or else what was chosen for it from a list or a taxonomy."""
    for ending in ("labels", "choices", "taxonomy"):
        names = [
            name[-1] if ending == "taxonomy" and isinstance(name, list) and name else name
            for entry in entries
            for key, listed in entry["value"].items()
            if key.endswith(ending)
            for name in _as_names(listed, repr(key))
        ]
        if names := [name for name in names if checks.as_name(name, "each label")]:
            return list(dict.fromkeys(names))
    return []


def _as_names(value: Any, name: str) -> list[Any]:
    return [value] if isinstance(value, str) else checks.as_list(value or [], name)


def _add_region(
    scene: Scene, key: Hashable, entries: list[_Entry], with_scores: bool, needs_labels: bool
) -> None:
    kinds = {entry["type"].lower().removesuffix("labels") for entry in entries}
    drawn = [entry for entry in entries if _shape(entry)]
    if kinds & {"keypoint", "vector"}:
        scene.notes.append(Dropped.NOT_A_BOX)
        return
    if not drawn:
        is_tag = kinds <= _ATTRIBUTES.keys()
        scene.notes.append(Dropped.IMAGE_TAG if is_tag else DroppedFromResult.UNREAD_REGION)
        return
    box, *others = (_box(entry, scene.size or (1, 1)) for entry in drawn)
    if any(other != box for other in others):
        raise InputError("several regions have this id; give each its own")
    if _shape(drawn[0]) != "rectangle" or _number(drawn[0]["value"], "rotation"):
        scene.notes.append(Suspicious.ENCLOSED_SHAPE)
    labels = _labels(entries)
    scene.notes += [DroppedFromResult.FURTHER_LABEL] * len(labels[1:])
    stated = next((entry["score"] for entry in entries if entry.get("score") is not None), None)
    score = checks.as_score(stated) if with_scores else None
    attributes = {
        str(entry.get("from_name", kind)): entry["value"].get(_ATTRIBUTES[kind])
        for entry in entries
        if (kind := entry["type"].lower()) in _ATTRIBUTES
    }
    extras = {"attributes": attributes} if attributes else None
    if labels or needs_labels:
        scene.add_object(key, box, labels[0] if labels else None, score=score, extras=extras)
    else:
        scene.add_unlabeled(key, box, score)


def _box(entry: _Entry, size: tuple[int, int]) -> Box:
    """Returns the upright box around a shape, in the pixels of an image of this size."""
    shape = str(_shape(entry))
    value = checks.as_mapping(entry["value"], f"the {shape}", *_SHAPE_KEYS[shape])

    def in_pixels(pair: Any) -> tuple[float, float]:
        x, y = (checks.as_number(n, "each coordinate") for n in checks.as_tuple(pair, "a point", 2))
        return x * size[0] / 100, y * size[1] / 100

    if shape == "polygon":
        box = enclosing_box(map(in_pixels, checks.as_list(value["points"], "'points'")))
    else:
        numbers = [checks.as_number(value[key], repr(key)) for key in _SHAPE_KEYS[shape]]
        # Pixels come first, since a turn mixes the two axes.
        (x, y), (width, height) = in_pixels(numbers[:2]), in_pixels(numbers[2:])
        degrees = _number(value, "rotation")
        if shape == "rectangle":
            box = turned_box((x, y, x + width, y + height), degrees, pivot=(x, y))
        else:  # An ellipse has its centre and its radii.
            cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            dx, dy = math.hypot(width * cos, height * sin), math.hypot(width * sin, height * cos)
            box = enclosing_box([(x - dx, y - dy), (x + dx, y + dy)])
    x1, y1, x2, y2 = (round(corner, 6 if size == (1, 1) else 3) for corner in box)
    return x1, y1, x2, y2


def _add_relation(scene: Scene, ends: list[str], entry: _Entry, with_scores: bool) -> None:
    direction = checks.as_text(entry.get("direction") or "right", "'direction'")
    if direction not in _DIRECTIONS:
        raise InputError(f"'direction' must be right, left or bi, not {direction!r}")
    # Our own pre-annotations have a score for each of a relation's labels.
    scores = checks.as_mapping(entry.get("label_scores") or {}, "'label_scores'")
    for label in _as_names(entry.get("labels"), "'labels'") or [None]:
        predicate = checks.as_name(label, "each label")
        score = checks.as_score(scores.get(predicate, entry.get("score"))) if with_scores else None
        for first, second in _DIRECTIONS[direction if predicate else "right"]:
            scene.add_relation(ends[first], predicate, ends[second], score)


def _number(value: dict[str, Any], key: str) -> float:
    return checks.as_number(value.get(key) or 0, repr(key))
