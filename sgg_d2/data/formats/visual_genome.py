"""Reads Visual Genome as it is published (Krishna et al., 2017), versions 1.2 and 1.4.

It reads scene_graphs.json, or else relationships.json with objects.json, and takes the images'
sizes from image_data.json. Images are looked for in VG_100K/, VG_100K_2/ and images/, and beside
the files. Boxes fit the stored pixels.

- An object has the first of its names. Names are put in lower case, and object_alias.txt and
  relationship_alias.txt apply if they are there.
- An object that occurs only within a relation is added.
- The four corrupt images are dropped.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Dropped, Findings, Suspicious
from sgg_d2.data.formats.base import Format, Reading
from sgg_d2.data.formats.json_stream import read_entries
from sgg_d2.data.formats.scene import Scene, box_from_keys, new_scene, single_spaced
from sgg_d2.errors import located
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_lines

CORRUPT_IMAGE_IDS = {"1592", "1722", "4616", "4617"}
IMAGE_FOLDERS = ("VG_100K", "VG_100K_2", "images", "images/VG_100K", "images2/VG_100K_2", ".")

_Record = dict[str, Any]


class RecordsById:
    """Looks up the records of a streamed file by image id. An absent file has no records.

    Only the records that were skipped are held, which are few if ids come in the file's order.
    """

    def __init__(self, path: Path, findings: Findings) -> None:
        self.unread = read_records(path, findings) if path.is_file() else iter(())
        self.passed: dict[str, _Record] = {}

    def take(self, image_id: str) -> _Record:
        """Returns an image's record and forgets it. The record of an unknown id is empty."""
        while image_id not in self.passed and (entry := next(self.unread, None)):
            self.passed[entry[0]] = entry[1]
        return self.passed.pop(image_id, {})

    def rest(self) -> Iterator[tuple[str, _Record]]:
        """Yields the id and the record of every image that was not taken."""
        yield from self.passed.items()
        yield from self.unread


class _Speller:
    """Evens out free text: lower case, single spaces, and the first of each group of aliases."""

    def __init__(self, alias_file: Path) -> None:
        self.aliases: dict[str, str] = {}
        for line in read_lines(alias_file) if alias_file.is_file() else ():
            group = [name for name in map(_normalized, line.split(",")) if name]
            for name in group:
                self.aliases.setdefault(name, group[0])

    def spell(self, value: Any, what: str, scene: Scene) -> str:
        stored = checks.as_name(value, what)
        name = _normalized(stored)
        if name != stored:
            scene.notes.append(Suspicious.NORMALIZED_NAME)
        if self.aliases.get(name, name) != name:
            scene.notes.append(Suspicious.ALIASED_NAME)
        return self.aliases.get(name, name)


def _normalized(text: str) -> str:
    return single_spaced(text.lower())


def read_records(path: Path, findings: Findings) -> Iterator[tuple[str, _Record]]:
    """Yields the image id and the record of each entry of a file, and notes those without an id."""
    for number, record in read_entries(path):
        place = f"{path}, record {number}"
        with located(place):
            stored = checks.as_mapping(record, "the record").get("image_id", record.get("id"))
            image_id = None if stored is None else checks.as_id(stored, "'image_id'")
        if image_id is None:
            findings.note(Dropped.RECORD_WITHOUT_ID, place)
        else:
            yield image_id, record


def _join_objects(reading: Reading) -> Iterator[tuple[str, _Record]]:
    """Yields the records of the file. One without objects gets those of objects.json."""
    objects = RecordsById(reading.path.with_name("objects.json"), reading.findings)
    is_joined = False
    for image_id, record in read_records(reading.path, reading.findings):
        if "objects" not in record:
            record, is_joined = objects.take(image_id) | record, True
        yield image_id, record
    if is_joined:
        yield from objects.rest()


def _read(reading: Reading) -> Iterator[Scene]:
    sizes = RecordsById(reading.path.with_name("image_data.json"), reading.findings)
    classes = _Speller(reading.names_folder / "object_alias.txt")
    predicates = _Speller(reading.names_folder / "relationship_alias.txt")
    for image_id, record in _join_objects(reading):
        place = f"{reading.path}, image {image_id}"
        if image_id in CORRUPT_IMAGE_IDS:
            reading.findings.note(Dropped.CORRUPT_IMAGE, place)
            continue
        scene = new_scene(place, image_id, f"{image_id}.jpg", exif=False)
        size = sizes.take(image_id)
        with located(place):
            with located("image_data.json"):
                scene.state_size(size)
            _add_objects(scene, record.get("objects") or [], classes)
            _add_relations(scene, record.get("relationships") or [], classes, predicates)
        yield scene


def _add_objects(scene: Scene, objects: Any, classes: _Speller) -> None:
    merged_into = {}
    for number, item in enumerate(checks.as_list(objects, "'objects'")):
        with located(f"object {number}"):
            key = _add_object(scene, item, classes)
            for old in checks.as_list(item.get("merged_object_ids") or [], "'merged_object_ids'"):
                merged_into[checks.as_id(old, "a merged id")] = key
    for old, key in merged_into.items():  # Relations may still use the ids of version 1.2.
        if key in scene.positions:
            scene.positions.setdefault(old, scene.positions[key])


def _add_object(scene: Scene, item: Any, classes: _Speller) -> str:
    """Adds the object unless its id is known, and returns the id."""
    checks.as_mapping(item, "the object", "object_id")
    key = checks.as_id(item["object_id"], "'object_id'")
    if key not in scene.positions:
        names = checks.as_list(item.get("names") or [item.get("name")], "'names'")
        scene.add_object(key, box_from_keys(item), classes.spell(names[0], "the name", scene))
    return key


def _add_relations(scene: Scene, relations: Any, classes: _Speller, predicates: _Speller) -> None:
    num_listed = len(scene.graph.objects)
    for number, relation in enumerate(checks.as_list(relations, "'relationships'")):
        with located(f"relationship {number}"):
            checks.as_mapping(relation, "the relationship", "predicate")
            subject, object_ = (
                _add_object(scene, relation[role], classes)
                if role in relation
                else checks.as_id(relation.get(f"{role}_id"), f"'{role}_id'")
                for role in ("subject", "object")
            )
            predicate = predicates.spell(relation["predicate"], "'predicate'", scene)
            scene.add_relation(subject, predicate, object_)
    scene.notes += [Suspicious.UNLISTED_OBJECT] * (len(scene.graph.objects) - num_listed)


FORMAT = Format(
    "Visual Genome",
    lambda file: file.has_key(2, "relationships"),
    _read,
    IMAGE_FOLDERS,
    guesses_suffix=True,
    alternatives=("scene_graphs.json", "relationships.json"),
)
