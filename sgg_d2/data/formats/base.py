"""Defines the interface of an annotation format.

A `Format` recognizes a `Candidate` file, is given a `Reading` of it, and yields a `Scene` for each
image. `DatasetFiles` then finds the images and numbers the labels, for all formats alike.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Dropped, Finding, Findings, Suspicious
from sgg_d2.data.formats.json_stream import first_keys
from sgg_d2.data.records import GraphTable
from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit, located
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Vocabulary
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks

SPLITS = ("train", "val", "test")

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def standard_split(name: str) -> str:
    """Returns our name for a split, such as "val" for "validation". Other names stay unchanged."""
    return _SYNONYMS.get(name, name)


def spellings(split: str) -> list[str]:
    """Returns a split's name and its synonyms, such as "val", "valid" and "validation"."""
    return [split, *(word for word, meaning in _SYNONYMS.items() if meaning == split)]


def split_of(path: Path) -> str:
    """Returns the split that a file's name mentions or its folder is called, else its stem."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
    for candidates in (words, [path.parent.name.lower()]):
        mentioned = set(map(standard_split, candidates)).intersection(SPLITS)
        if len(mentioned) == 1:
            return mentioned.pop()
    return path.stem


BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yxyx")
Box = tuple[float, float, float, float]
# Takes a stored index and what a message calls it. Returns its name, or None for the background.
NameOf = Callable[[Any, str], str | None]


@dataclass
class Scene:
    """The graph of one image while a reader builds it.

    A reader refers to objects by the keys that its file uses, and the scene turns those into
    positions. Nameless objects and relations, and relations to unknown keys, are dropped.

    Attributes:
        place: the file and record, for messages.
        image_id: the image's id in the data set.
        graph: what has been added so far.
        in_fractions: whether the boxes still have to be scaled by the image's size.
        crowd: the positions of the crowd boxes.
        notes: what was dropped or looked suspicious, once for each occurrence.
        record_extras: further keys for the image's data set dict.
        positions: for each of the file's keys, the position of its object in `graph`.
        is_found: whether `file_name` is the image's path already, and needs no search.
        lacks: why the scene can only be counted, if its boxes cannot be brought to pixels.
    """

    place: str
    image_id: int | str
    graph: SceneGraph
    in_fractions: bool = False
    crowd: set[int] = field(default_factory=set)
    notes: list[Finding] = field(default_factory=list)
    record_extras: dict[str, Any] = field(default_factory=dict)
    positions: dict[Hashable, int] = field(default_factory=dict)
    is_found: bool = False
    lacks: str | None = None

    @property
    def file_name(self) -> str:
        assert self.graph.file_name is not None
        return self.graph.file_name

    @property
    def size(self) -> tuple[int, int] | None:
        """The image's width and height, if both are known."""
        width, height = self.graph.width, self.graph.height
        return (width, height) if width and height else None

    def state_size(self, record: dict[str, Any]) -> None:
        """Takes the image's size from the record's "width" and "height", where it has them."""
        for key in ("width", "height"):
            if record.get(key) is not None:
                setattr(self.graph, key, checks.as_integer(record[key], repr(key), 1))

    def add_object(
        self,
        key: Hashable,
        box: Box,
        label: str | None,
        crowd: bool = False,
        *,
        score: float | None = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        """Adds an object with corners `box`, under the `key` by which relations refer to it.

        `extras` are JSON values that pass through to the output, such as {"track_id": 3}.
        """
        if key in self.positions:
            raise InputError(f"two objects have the id {key}")
        if not label:
            self.notes.append(Dropped.NAMELESS_OBJECT)
            return
        position = self.positions[key] = len(self.graph.objects)
        check_limit(position + 1, MAX_OBJECTS_PER_RECORD, "objects or more")
        self.graph.objects.append(GraphObject(box, label, score, extras or None))
        if crowd:
            self.crowd.add(position)

    def add_unlabeled(self, key: Hashable, box: Box, score: float | None = None) -> None:
        """Adds a box of a file that has no labels, which can serve as a given box."""
        self.add_object(key, box, "unlabeled")
        self.graph.objects[-1] = GraphObject(box, None, score)

    def merge_object(self, box: Box, label: str | None) -> Hashable:
        """Adds an object unless one with the same box and label is there, and returns its key.

        This serves the formats that repeat an object in each of its relations.
        """
        key = box, label  # One box can carry two classes.
        if key not in self.positions:
            self.add_object(key, box, label)
        return key

    def add_relation(
        self,
        subject: Hashable,
        predicate: str | None,
        object_: Hashable,
        score: float | None = None,
    ) -> None:
        """Adds a relation between the objects with the keys `subject` and `object_`."""
        if not predicate:
            self.notes.append(Dropped.NAMELESS_RELATION)
        elif subject not in self.positions or object_ not in self.positions:
            self.notes.append(Dropped.DANGLING_RELATION)
        else:
            first, second = self.positions[subject], self.positions[object_]
            self.graph.relations.append(GraphRelation(first, predicate, second, score))

    def add_parallel_objects(self, boxes: Any, labels: Any, class_name: NameOf) -> int:
        """Adds objects from two parallel lists. Their keys are their positions in the lists.

        Args:
            boxes: the file's N rows of corners.
            labels: the file's N class indices.
            class_name: looks an index up.

        Returns:
            N, which includes the objects that were dropped.
        """
        boxes, labels = checks.as_list(boxes, "the boxes"), checks.as_list(labels, "the labels")
        if len(boxes) != len(labels):
            raise InputError(f"has {len(boxes)} boxes but {len(labels)} labels")
        for position, (box, label) in enumerate(zip(boxes, labels, strict=True)):
            with located(f"object {position}"):
                name = class_name(label, "the label")
                self.add_object(position, checks.as_box(box, "the box"), name)
        return len(boxes)

    def add_rows(self, rows: Any, keys: list[Any] | range, predicate_name: NameOf) -> None:
        """Adds relations from rows of numbers.

        Args:
            rows: the file's rows of subject position, object position and predicate index.
            keys: the key of the object at each position.
            predicate_name: looks an index up.
        """
        for number, row in enumerate(checks.as_list(rows, "the relations")):
            with located(f"relation {number}"):
                first, second, predicate = checks.as_tuple(row, "the relation", 3)
                subject = keys[checks.as_index(first, "the subject", len(keys), "objects")]
                object_ = keys[checks.as_index(second, "the object", len(keys), "objects")]
                self.add_relation(subject, predicate_name(predicate, "the predicate"), object_)

    def tidy_names(self) -> None:
        """Keeps a stray space, or the background, from making a class or predicate of its own."""
        self._tidy(self.graph.objects, "label")
        self._tidy(self.graph.relations, "predicate")
        names = {item.label for item in self.graph.objects}
        names.update(edge.predicate for edge in self.graph.relations)
        if any(map(is_background, names)):
            self._drop_background()

    def _drop_background(self) -> None:
        graph = self.graph
        kept = [at for at, item in enumerate(graph.objects) if not is_background(item.label)]
        moved = {old: new for new, old in enumerate(kept)}
        named = [edge for edge in graph.relations if not is_background(edge.predicate)]
        whole = [edge for edge in named if edge.subject in moved and edge.object in moved]
        self.notes += [Dropped.NAMELESS_OBJECT] * (len(graph.objects) - len(kept))
        self.notes += [Dropped.NAMELESS_RELATION] * (len(graph.relations) - len(named))
        self.notes += [Dropped.DANGLING_RELATION] * (len(named) - len(whole))
        self.crowd = {moved[position] for position in self.crowd if position in moved}
        graph.objects = [graph.objects[position] for position in kept]
        graph.relations = [
            replace(edge, subject=moved[edge.subject], object=moved[edge.object]) for edge in whole
        ]

    def _tidy(self, items: list[Any], attribute: str) -> None:
        for position, item in enumerate(items):
            name = getattr(item, attribute)
            if name and name != (tidy := single_spaced(name)):
                items[position] = replace(item, **{attribute: tidy})
                self.notes.append(Suspicious.NORMALIZED_NAME)


@lru_cache(maxsize=4096)
def single_spaced(name: str) -> str:
    """Strips a name, and replaces each run of white space in it by one space."""
    return " ".join(name.split())


def new_scene(place: str, image_id: int | str, file_name: str, *, exif: bool) -> Scene:
    """Starts the scene of an image, without objects.

    Args:
        place: the file and record, for messages.
        image_id: the image's id in the data set.
        file_name: the image as the annotations name it. Its folder is searched for later.
        exif: whether the format's boxes fit the image after EXIF rotation, or before it.
    """
    return Scene(place, image_id, SceneGraph(file_name=file_name, exif=exif))


def box_from_size(values: Any, name: str) -> Box:
    """Checks a box given as x, y, width, height, and returns its corners."""
    numbers = checks.as_tuple(values, name, 4)
    x, y, width, height = (checks.as_number(value, f"each number of {name}") for value in numbers)
    if min(width, height) < 0:
        raise InputError(f"{name} is reversed: its width and height are {width:g} and {height:g}")
    return checks.as_box((x, y, x + width, y + height), name)


def read_box(values: Any, name: str, box_format: str) -> Box:
    """Checks four numbers in one of the `BOX_FORMATS`, and returns their box's corners."""
    if box_format == "xyxy":
        return checks.as_box(values, name)
    if box_format == "yxyx":
        y1, x1, y2, x2 = checks.as_box(values, name)
        return x1, y1, x2, y2
    x1, y1, x2, y2 = box_from_size(values, name)
    dx, dy = ((x2 - x1) / 2, (y2 - y1) / 2) if box_format == "cxcywh" else (0, 0)
    return x1 - dx, y1 - dy, x2 - dx, y2 - dy


def box_from_keys(item: Any) -> Box:
    """Checks an object that has the keys x, y, w and h, and returns the corners of its box."""
    checks.as_mapping(item, "the object", *"xywh")
    return box_from_size([item[key] for key in "xywh"], "the box")


BACKGROUND = "__background__"


def is_background(name: str | None) -> bool:
    """Says whether a name is the one that toolkits give to the background."""
    return name is not None and fold(name) == BACKGROUND


@dataclass
class Candidate:
    """A file that formats are asked to recognize."""

    path: Path

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def has_key(self, depth: int, *keys: str) -> bool:
        """Whether this is JSON with one of the keys near its start. The outermost depth is 1."""
        return any((depth, key) in self._keys for key in keys)

    @property
    def is_flat(self) -> bool:
        """Whether the start of the file has keys, but only at the outermost depth."""
        return {depth for depth, _ in self._keys} == {1}

    @cached_property
    def _keys(self) -> set[tuple[int, str]]:
        return first_keys(self.path) if self.suffix == ".json" and self.path.is_file() else set()


@dataclass
class NameList:
    """The class or predicate names that a data set's files declare, in their order."""

    findings: Findings
    names: dict[str, None] = field(default_factory=dict)

    def declare(self, listed: Any, place: object, first_index: int = 0) -> NameOf:
        """Declares a list of names whose indices start at `first_index`, as `declare_ids` does."""
        with located(place):
            by_index = dict(enumerate(checks.as_list(listed, "the names"), first_index))
        return self.declare_ids(by_index, place)

    def declare_ids(self, by_id: Mapping[int, Any], place: object) -> NameOf:
        """Declares names that a file gives by their ids. `place` names the file in messages.

        Returns:
            A function from a stored id, and what a message calls it, to its name. It returns None
            for the background, and raises an `InputError` for an id without a name.
        """
        with located(place):
            names = {key: checks.as_text(name, f"name {key}") for key, name in by_id.items()}
        real = [single_spaced(name) for name in names.values() if not is_background(name)]
        if real and not self.names:
            self.findings.note(Suspicious.REPEATED_NAME, place, len(real) - len(set(real)))
        self.names |= dict.fromkeys(real)
        known = f"names {min(names)} to {max(names)}" if names else "has no names"

        def name_of(stored: Any, what: str) -> str | None:
            key = checks.as_integer(stored, what)
            if key not in names:
                raise InputError(f"{what} is {key}, which has no name; {place} {known}")
            return None if is_background(names[key]) else names[key]

        return name_of


@dataclass
class Reading:
    """What a format's reader is given for one pass over a file.

    Attributes:
        path: the annotation file, or the file or folder of a `Part` that `find_parts` returned.
        split: the part's split if it is one of several within `path`, or None for all of it.
        names_folder: where the files with class and predicate names are.
        findings: where to note what is dropped or looks suspicious.
        classes, predicates: where to declare the names that the files list.
        find_image: gives the path of an image from its name in the annotations, for a reader that
            needs the file. The path may not exist. Set the scene's `is_found` after using it.
        images: the images' folder, if the user has named it.
        image_files: the images and videos that the user has named beside given boxes.
        class_names: what class numbers stand for, if the user has said so.
        box_format: how the user says that four numbers make a box, in place of the usual way.
        coco_annotations: the file that has the names behind the ids of COCO results.
    """

    path: Path
    split: str | None
    names_folder: Path
    findings: Findings
    classes: NameList
    predicates: NameList
    find_image: Callable[[str], str] = str
    images: Path | None = None
    image_files: Sequence[Path] = ()
    class_names: Mapping[int, str] | None = None
    box_format: str | None = None
    coco_annotations: Path | None = None


@dataclass(frozen=True)
class Part:
    """One split of a data set.

    Attributes:
        path: its annotation file, or its folder if it has a file for each image.
        split: its name.
        is_within_file: whether it is one of several splits in `path`, and not all of that.
        is_optional: whether it repeats other splits' images, and so is read only if it is named.
    """

    path: Path
    split: str
    is_within_file: bool = False
    is_optional: bool = False

    @property
    def folder(self) -> Path:
        """The folder from which the format's image folders and name files are looked for."""
        return self.path if self.path.is_dir() else self.path.parent


@dataclass(frozen=True)
class Tabulated:
    """What `Format.read_table` returns: a whole split, with its graphs in arrays.

    Attributes:
        scenes: the images, without objects and relations.
        table: the objects and relations of those images, in the same order.
        names: what the table's labels index.
    """

    scenes: Iterable[Scene]
    table: GraphTable
    names: Vocabulary


@dataclass(frozen=True)
class Format:
    """Describes how to recognize and read one annotation format.

    Attributes:
        name: what reports call it.
        recognizes: says whether a file is in this format.
        read: yields a scene for each image of a file.
        image_folders: where images are looked for, relative to the annotation file's folder.
            {split} is filled in, and {ending} with what follows the last underscore of its stem.
        guesses_suffix: whether an image may have another suffix than the reader gives it.
        splits: lists the splits within one file, if the format has such.
        splits_are_optional: whether those apply only where a folder or a split is named.
        alternatives: the names of files that hold the same data, best first. A folder is read
            from the best that it has.
        read_table: for a format that is stored as arrays, reads what `read` does without a Python
            step for each object.
        find_parts: for a format that is spread over many files, returns the splits of the file or
            folder that a user names, or nothing if that is not in this format. It is asked only if
            no format `recognizes` that file, or any file of that folder.
        takes_class_names: whether its labels may be bare numbers, which `Reading.class_names` name.
        takes_box_format: whether its reader heeds `Reading.box_format`.
        has_whole_paths: whether an image's name is its whole path, from the file's folder or else
            from the working folder, so that no folder of it may be passed over.
    """

    name: str
    recognizes: Callable[[Candidate], bool]
    read: Callable[[Reading], Iterator[Scene]]
    image_folders: tuple[str, ...] = ("images", ".")
    guesses_suffix: bool = False
    splits: Callable[[Path], Iterable[str]] = lambda path: ()
    splits_are_optional: bool = False
    alternatives: tuple[str, ...] = ()
    read_table: Callable[[Reading], Tabulated] | None = None
    find_parts: Callable[[Path], Sequence[Part]] = lambda path: ()
    takes_class_names: bool = False
    takes_box_format: bool = False
    has_whole_paths: bool = False

    @property
    def __name__(self) -> str:
        """The key under which `FORMAT_REGISTRY.register` files it."""
        return self.name
