"""Reads Action Genome (Ji et al., 2020): a person and the objects near them, in video frames.

The files are person_bbox.pkl and object_bbox_and_relationship.pkl, in the data set's folder or in
its annotations/. The frames are image files, and are looked for in frames/. Boxes fit the stored
pixels. Loading the whole set takes a minute or more, so `sgg-d2 data convert` it once.

- Attention and contact relations start at the person, and spatial ones at the object. Of several
  persons in a frame, the first has the relations.
- Invisible objects are dropped, and so are the relations of a frame without a person.
- `plain_pickle` reads the files, and imports or calls nothing that they name.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import DroppedKind, Findings, SuspiciousKind
from sgg_d2.data.formats.base import Format, Part, Reading, standard_split
from sgg_d2.data.formats.plain_pickle import read_plain_pickle
from sgg_d2.data.formats.scene import Scene, box_from_size, new_scene
from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit, located
from sgg_d2.utils import checks
from sgg_d2.utils.progress import progress

OBJECT_FILE, PERSON_FILE = "object_bbox_and_relationship.pkl", "person_bbox.pkl"
_TEXT_FILES = ("frame_list.txt", "object_classes.txt", "relationship_classes.txt")
# Each list of predicates, and whether the person is their subject: "chair beneath person".
_STARTS_AT_PERSON = {
    "attention_relationship": True,
    "spatial_relationship": False,
    "contacting_relationship": True,
}
_OBJECT_KEYS = frozenset(("class", "bbox", "visible", "metadata", *_STARTS_AT_PERSON))
_PERSON_KEYS = frozenset(
    ("bbox", "bbox_score", "bbox_size", "bbox_mode", "keypoints", "keypoints_logits")
)
_MAX_PREDICATES_OF_A_PAIR = 100
_NO_SPLIT = "unassigned"


class DroppedInActionGenome(DroppedKind):
    """What only this format leaves out."""

    INVISIBLE_OBJECT = "objects that are marked as not visible"
    RELATION_WITHOUT_PERSON = "relations in a frame where no person was detected"


class SuspiciousInActionGenome(SuspiciousKind):
    """What is doubtful only in this format."""

    SEVERAL_PERSONS = "frames with several persons, of whom the first has the relations"


@dataclass
class _Contents:
    """What the two pickles hold, checked and in a tenth of the memory.

    Attributes:
        frames: for each split, the JSON of each frame's name, its persons and its objects.
        findings: the keys that the format does not define.
    """

    frames: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    findings: Findings = field(default_factory=Findings)


def _find_parts(path: Path) -> list[Part]:
    is_one_file = path.name in (OBJECT_FILE, PERSON_FILE, *_TEXT_FILES)
    for folder in (path.parent,) if is_one_file else (path, path / "annotations"):
        if (folder / OBJECT_FILE).is_file() or (folder / PERSON_FILE).is_file():
            splits = _contents_of(folder).frames or [_NO_SPLIT]
            return [Part(folder / OBJECT_FILE, split, is_within_file=True) for split in splits]
    return []


def _contents_of(folder: Path) -> _Contents:
    files = [folder / OBJECT_FILE, folder / PERSON_FILE]
    if absent := [file.name for file in files if not file.is_file()]:
        raise InputError(f"{folder}: has no {absent[0]}; Action Genome needs both of its pickles")
    states = [file.stat() for file in files]
    return _load(folder, tuple((x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in states))


@lru_cache(maxsize=1)
def _load(folder: Path, version: object) -> _Contents:
    """Reads the pickles once for all splits, unless their `version` on the disk has changed."""
    contents = _Contents()
    persons = {
        name: _persons(record, contents.findings, place)
        for place, name, record in _frames_in(folder / PERSON_FILE)
    }
    objects, split_of_frame, split_of_video = {}, {}, {}
    for place, name, record in _frames_in(folder / OBJECT_FILE):
        with located(place):
            listed = checks.as_list(record, "the objects")
            check_limit(len(listed), MAX_OBJECTS_PER_RECORD, "objects")
            objects[name] = json.dumps(list(_objects(listed, contents.findings, place)))
            if split := _stated_split(listed):
                split_of_frame[name] = split_of_video[name.rpartition("/")[0]] = split
    for name in objects | persons:
        # Only objects name the split, so a frame without any goes with the rest of its video.
        split = split_of_frame.get(name) or split_of_video.get(name.rpartition("/")[0], _NO_SPLIT)
        parts = json.dumps(name), persons.get(name, "[null, []]"), objects.get(name, "[]")
        contents.frames[split].append(f"[{', '.join(parts)}]")
    return contents


def _frames_in(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Yields the place, the name and the record of each frame of a pickle."""
    frames = read_plain_pickle(path)
    if not isinstance(frames, dict):
        raise InputError(f"{path}: must hold a dictionary with a key for each frame")
    for name, record in progress(frames.items(), f"Checking {path.name}", unit="frame"):
        yield f"{path}, frame {name}", name, record


def _persons(record: Any, findings: Findings, place: str) -> str:
    """Returns the JSON of a frame's width and height, and of the corners of its persons."""
    with located(place):
        findings.note_keys("person", checks.as_mapping(record, "it", "bbox"), _PERSON_KEYS, place)
        if record.get("bbox_mode", "xyxy") != "xyxy":
            raise InputError("'bbox_mode' must be 'xyxy'")
        rows = checks.as_list(checks.unwrapped(record["bbox"]), "'bbox'")
        check_limit(len(rows), MAX_OBJECTS_PER_RECORD, "persons")
        boxes = [checks.as_box(checks.unwrapped(row), "each row of 'bbox'") for row in rows]
        if (size := checks.unwrapped(record.get("bbox_size"))) is not None:
            sides = checks.as_tuple(size, "'bbox_size'", 2)
            size = [checks.as_integer(side, "each side in 'bbox_size'", 1) for side in sides]
    return json.dumps([size, boxes])


def _objects(listed: list[Any], findings: Findings, place: str) -> Iterator[Any]:
    """Yields each object's class, corners and three lists of predicates, or None if hidden."""
    for position, item in enumerate(listed):
        with located(f"object {position}"):
            checks.as_mapping(item, "the object", "class", "bbox")
            findings.note_keys("object", item, _OBJECT_KEYS, place)
            if not checks.as_switch(item.get("visible", item["bbox"] is not None), "'visible'"):
                yield None
                continue
            box = box_from_size(checks.unwrapped(item["bbox"]), "'bbox'")
            predicates = [_predicates(item, key) for key in _STARTS_AT_PERSON]
            yield checks.as_name(item["class"], "'class'"), box, predicates


def _predicates(item: dict[str, Any], key: str) -> list[str]:
    names = checks.as_list(item.get(key) or [], repr(key))
    check_limit(len(names), _MAX_PREDICATES_OF_A_PAIR, f"names in {key!r}")
    return [checks.as_name(name, f"each of {key!r}") for name in names]


def _stated_split(objects: list[dict[str, Any]]) -> str | None:
    for item in objects:
        metadata = checks.as_mapping(item.get("metadata") or {}, "'metadata'")
        if split := checks.as_name(metadata.get("set"), "the 'set' in 'metadata'"):
            return standard_split(split.strip().lower())
    return None


def _read(reading: Reading) -> Iterator[Scene]:
    contents = _contents_of(reading.path.parent)
    for (holder, key), count in contents.findings.unknown_keys.items():
        known = _PERSON_KEYS if holder == "person" else _OBJECT_KEYS
        place = contents.findings.key_examples[holder, key]
        reading.findings.note_keys(holder, [key], known, place)
        reading.findings.unknown_keys[holder, key] = count  # That of all splits together.
    for frame in contents.frames.get(str(reading.split), ()):
        name, (size, persons), objects = json.loads(frame)
        scene = new_scene(f"{reading.path}, frame {name}", name, name, exif=False)
        scene.graph.width, scene.graph.height = size or (None, None)
        with located(scene.place):
            for position, box in enumerate(persons):
                scene.add_object(("person", position), tuple(box), "person")
            if len(persons) > 1:
                scene.notes.append(SuspiciousInActionGenome.SEVERAL_PERSONS)
            for position, item in enumerate(objects):
                if item is None:
                    scene.notes.append(DroppedInActionGenome.INVISIBLE_OBJECT)
                else:
                    _add_object(scene, position, *item)
        yield scene


def _add_object(scene: Scene, key: int, label: str, box: Any, predicates: list[list[str]]) -> None:
    scene.add_object(key, tuple(box), label)
    person = ("person", 0)
    for names, starts_at_person in zip(predicates, _STARTS_AT_PERSON.values(), strict=True):
        subject, object_ = (person, key) if starts_at_person else (key, person)
        for name in names:
            if person in scene.positions:
                scene.add_relation(subject, name, object_)
            else:
                scene.notes.append(DroppedInActionGenome.RELATION_WITHOUT_PERSON)


# The lists of names beside the pickles are spelt otherwise, as "lookingat", and are not read.
FORMAT = Format(
    "Action Genome", lambda file: False, _read, ("../frames", "frames", "."), find_parts=_find_parts
)
