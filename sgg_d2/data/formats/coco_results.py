"""Reads a detector's boxes in COCO's results format: one list, with an entry for each box.

An entry has the id of its image and of its class, and no names.

- An entry's "file_name" names its image, if it has one. Otherwise its "image_id" is looked up in
  --coco-annotations, or taken for a file's name: 139 fits 000000000139.jpg. Those files are the
  ones that the user has named, or else those in images/.
- Classes are named by --classes or --coco-annotations, or else are taken to be COCO's. If no entry
  has the class 0, a list of --classes counts from 1.
"""

import math
import os
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Dropped, SuspiciousKind
from sgg_d2.data.formats import coco, hico
from sgg_d2.data.formats.base import Candidate, Format, Reading, split_of
from sgg_d2.data.formats.image_finder import ImageFinder
from sgg_d2.data.formats.json_stream import read_entries, read_lists
from sgg_d2.data.formats.scene import NameOf, Scene, is_background, new_scene, read_box
from sgg_d2.data.images import IMAGE_SUFFIXES
from sgg_d2.data.name_lists import ListedNames
from sgg_d2.data.path_endings import match_by_ending
from sgg_d2.data.videos import is_video
from sgg_d2.errors import InputError, located
from sgg_d2.utils import checks
from sgg_d2.utils.files import walk_files

_KEYS = {"image_id", "file_name", "category_id", "bbox", "score", "id", "area", "iscrowd"}
_KEYS |= {"segmentation", "keypoints"}
_ROW = 7  # The entry's number, its four corners, its class and its score.
# An image's entries, by its id and, if the entries have one, its file's name.
_Entries = dict[tuple[str, str | None], array]


class Assumed(SuspiciousKind):
    """What has to be assumed about results."""

    COCO_CLASSES = "boxes whose classes are assumed to be COCO's; --classes names others"
    CLASSES_FROM_ONE = (
        "boxes for which category 1 is taken to be the first class; if the ids count from 0, give "
        '--classes as a JSON object, such as {"0": "cup", "1": "table"}'
    )
    ID_OF_ANOTHER_NAME = "image ids that are taken as ids, but are also another image's file name"


def _recognizes(file: Candidate) -> bool:
    is_list = not file.has_key(1, "images", "annotations")
    return is_list and file.has_key(2, "image_id") and file.has_key(2, "bbox")


def _read(reading: Reading) -> Iterator[Scene]:
    entries = _read_entries(reading)
    index = reading.coco_annotations
    lists = read_lists(index, "images", "categories") if index else {}
    class_name = _class_names(reading, lists.get("categories", []), entries)
    images = _Images(reading, lists.get("images", []), [name for _, name in entries])
    by_scene: dict[int, list[array]] = defaultdict(list)
    for (image_id, name), rows in entries.items():
        with located(f"{reading.path}: entry {rows[0]:.0f}"):
            position = images.find(image_id, name)
        if position is None:
            place = f"{reading.path}, image {name or image_id}"
            reading.findings.note(Dropped.ANNOTATION_WITHOUT_IMAGE, place, len(rows) // _ROW)
        else:
            by_scene[position].append(rows)
    if entries and not by_scene:
        problem = "no image's name is one of its ids; give"
        if not images.scenes:
            problem = "names no image files; give the images, as in PATH@FOLDER, or"
        raise InputError(f"{reading.path}: {problem} --coco-annotations")
    for position, scene in enumerate(images.take_all()):
        for rows in by_scene.pop(position, []):
            _add_objects(scene, rows, class_name, reading.path)
        yield scene


def _read_entries(reading: Reading) -> _Entries:
    """Groups the entries by image, in arrays, since a file can have millions in any order."""
    entries: _Entries = defaultdict(lambda: array("d"))
    for number, entry in read_entries(reading.path):
        with located(place := f"{reading.path}: entry {number}"):
            get = checks.as_mapping(entry, "the entry", "image_id", "bbox").get
            reading.findings.note_keys("entry", entry, _KEYS, place)
            name, label, score = get("file_name"), get("category_id"), get("score")
            name = None if name is None else checks.as_file_name(name, "'file_name'")
            entries[plain_id(entry["image_id"]), name].extend(
                (
                    checks.as_integer(number, "the entry's key"),
                    *read_box(entry["bbox"], "'bbox'", reading.box_format or "xywh"),
                    math.nan if label is None else checks.as_integer(label, "'category_id'"),
                    math.nan if score is None else checks.as_number(score, "'score'"),
                )
            )
    return entries


def _add_objects(scene: Scene, rows: array, class_name: NameOf, path: Path) -> None:
    for start in range(0, len(rows), _ROW):
        number, x1, y1, x2, y2, label, stored = rows[start : start + _ROW]
        box, score = (x1, y1, x2, y2), None if math.isnan(stored) else stored
        with located(f"{path}: entry {number:.0f}"):
            if math.isnan(label):
                scene.add_unlabeled(number, box, score)
            else:
                scene.add_object(number, box, class_name(label, "'category_id'"), score=score)


def _class_names(reading: Reading, categories: list[Any], entries: _Entries) -> NameOf:
    """Names the classes as the user does, or else as the annotation file or COCO does."""
    columns = (rows[5::_ROW] for rows in entries.values())
    labels = Counter(label for column in columns for label in column if not math.isnan(label))
    names: Mapping[int, str]
    if reading.class_names is not None:
        names, source = reading.class_names, "--classes"
        if isinstance(names, ListedNames) and 0 not in labels and not is_background(names[0]):
            if len(names) not in labels:
                reading.findings.note(Assumed.CLASSES_FROM_ONE, reading.path, labels.total())
            names = {number + 1: name for number, name in names.items()}
    elif reading.coco_annotations:
        source = f"{reading.coco_annotations}, 'categories'"
        with located(source):
            names = coco.read_categories(categories)
    else:
        names, source = hico.CLASSES, "COCO"
        reading.findings.note(Assumed.COCO_CLASSES, reading.path, labels.total())
    name_of = reading.classes.declare_ids(names, source)

    def class_name(label: Any, what: str) -> str | None:
        if label not in names:
            raise InputError(
                f"no category has the id {label:.0f}; see --coco-annotations and --classes"
            )
        return name_of(label, what)

    return class_name


class _Images:
    """The images that results can be about: an annotation file's, or else the files at hand.

    Args:
        reading: the results.
        listed: the "images" of the annotation file, if there is one.
        names: the file name that the entries give each image, or None where they have only an id.
    """

    def __init__(self, reading: Reading, listed: list[Any], names: list[str | None]) -> None:
        self._reading = reading
        self.scenes: list[Scene] = []
        self._by_id: dict[str, int] = {}
        if index := reading.coco_annotations:
            finder = ImageFinder(coco.FORMAT, index, split_of(index), reading.images)
            for key, scene in coco.read_images(index, listed, exif=True):
                self._by_id[plain_id(key)] = len(self.scenes)
                self._add(finder.find(scene.file_name), scene)
        else:
            for file in reading.image_files or (self._files_at_hand() if None in names else ()):
                if not is_video(file):
                    self._add(str(file))
        self._by_name = self._match_names([name for name in dict.fromkeys(names) if name])
        self._by_stem = defaultdict(list)
        for position, scene in enumerate(self.scenes):
            stem = Path(scene.file_name).stem
            # COCO 2014 has names such as COCO_val2014_000000000139.jpg.
            stem = stem.rpartition("_")[2] if stem.startswith("COCO_") else stem
            self._by_stem[plain_id(stem)].append(position)

    def find(self, image_id: str, name: str | None) -> int | None:
        """Returns the position of an entry's image. Its file's name decides, if it has one."""
        if name is not None:
            return self._by_name.get(name)
        named = self._by_stem.get(image_id, [])
        if image_id in self._by_id:
            is_doubtful = named and self._by_id[image_id] not in named
            self._reading.findings.note(Assumed.ID_OF_ANOTHER_NAME, image_id, bool(is_doubtful))
            return self._by_id[image_id]
        if len(named) > 1:
            first, second = (self.scenes[position].file_name for position in named[:2])
            raise InputError(f"the id {image_id} fits both {first} and {second}; name one's folder")
        if not named and (index := self._reading.coco_annotations):
            raise InputError(f"{index} has no image with the id {image_id}")
        return named[0] if named else None

    def take_all(self) -> Iterator[Scene]:
        """Yields the scenes, and lets go of each, so that their objects are not held."""
        self.scenes.reverse()
        while self.scenes:
            yield self.scenes.pop()

    def _match_names(self, names: list[str]) -> dict[str, int]:
        """Returns the position of each name's image. One that is not listed is added."""
        positions = {scene.file_name: position for position, scene in enumerate(self.scenes)}
        listed = match_by_ending([f"/{name}" for name in names], list(positions))
        by_name = {}
        for name in names:
            if (path := listed.get(f"/{name}")) is not None:
                by_name[name] = positions[path]
            elif self._reading.coco_annotations or not self._reading.image_files:
                by_name[name] = len(self.scenes)
                self._add(self._reading.find_image(name))
        return by_name

    def _add(self, path: str, scene: Scene | None = None) -> None:
        scene = scene or new_scene("", len(self.scenes), path, exif=True)
        scene.place = f"{self._reading.path}, image {os.path.basename(path)}"
        scene.graph.file_name, scene.is_found = path, True
        self.scenes.append(scene)

    def _files_at_hand(self) -> Iterable[Path]:
        folder = self._reading.images or self._reading.path.parent / "images"
        return (file for file in walk_files(folder) if file.suffix.lower() in IMAGE_SUFFIXES)


def plain_id(value: Any) -> str:
    """Spells an id so that 139, 139.0, "139" and "000139" are the same."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdecimal() else text


FORMAT = Format("COCO results", _recognizes, _read, takes_class_names=True, takes_box_format=True)
