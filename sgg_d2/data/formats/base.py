"""The interface of a format: what its reader is given, and the `Scene` that it yields."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import Dropped, Finding, Findings, Suspicious
from sgg_d2.data.formats.json_stream import first_keys
from sgg_d2.data.records import GraphTable
from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit, located
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph, Vocabulary
from sgg_d2.utils import checks

SPLITS = ("train", "val", "test")

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def standard_split(name: str) -> str:
    return _SYNONYMS.get(name, name)


def spellings(split: str) -> list[str]:
    return [split, *(word for word, meaning in _SYNONYMS.items() if meaning == split)]


def split_of(path: Path) -> str:
    """The split that the file's name mentions, or that its folder is called, or else its stem."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
    for candidates in (words, [path.parent.name.lower()]):
        mentioned = set(map(standard_split, candidates)).intersection(SPLITS)
        if len(mentioned) == 1:
            return mentioned.pop()
    return path.stem


Box = tuple[float, float, float, float]
# Gives the name for a stored index, or None for the background.
NameOf = Callable[[Any, str], str | None]


@dataclass
class Scene:
    """A graph whose objects go by the file's own keys until they get their positions here."""

    place: str  # The file and record, for messages.
    image_id: int | str
    graph: SceneGraph
    in_fractions: bool = False  # Whether the boxes still have to be scaled by the image's size.
    crowd: set[int] = field(default_factory=set)
    notes: list[Finding] = field(default_factory=list)
    record_extras: dict[str, Any] = field(default_factory=dict)
    positions: dict[Hashable, int] = field(default_factory=dict)

    @property
    def file_name(self) -> str:
        assert self.graph.file_name is not None
        return self.graph.file_name

    @property
    def size(self) -> tuple[int, int] | None:
        width, height = self.graph.width, self.graph.height
        return (width, height) if width and height else None

    def state_size(self, record: dict[str, Any]) -> None:
        """Takes the record's 'width' and 'height', where it has them."""
        for key in ("width", "height"):
            if record.get(key) is not None:
                setattr(self.graph, key, checks.as_integer(record[key], repr(key), 1))

    def add_object(self, key: Hashable, box: Box, label: str | None, crowd: bool = False) -> None:
        if key in self.positions:
            raise InputError(f"two objects have the id {key}")
        if not label:
            self.notes.append(Dropped.NAMELESS_OBJECT)
            return
        position = self.positions[key] = len(self.graph.objects)
        check_limit(position + 1, MAX_OBJECTS_PER_RECORD, "objects or more")
        self.graph.objects.append(GraphObject(box, label))
        if crowd:
            self.crowd.add(position)

    def merge_object(self, box: Box, label: str | None) -> Hashable:
        """For formats that repeat an object in each of its relations. Returns the object's key."""
        key = box, label  # One box can carry two classes.
        if key not in self.positions:
            self.add_object(key, box, label)
        return key

    def add_relation(self, subject: Hashable, predicate: str | None, object_: Hashable) -> None:
        if not predicate:
            self.notes.append(Dropped.NAMELESS_RELATION)
        elif subject not in self.positions or object_ not in self.positions:
            self.notes.append(Dropped.DANGLING_RELATION)
        else:
            relation = GraphRelation(self.positions[subject], predicate, self.positions[object_])
            self.graph.relations.append(relation)

    def add_parallel_objects(self, boxes: Any, labels: Any, class_name: NameOf) -> int:
        """Adds a list of corners and one of class indices, keyed by position. Returns how many."""
        boxes, labels = checks.as_list(boxes, "the boxes"), checks.as_list(labels, "the labels")
        if len(boxes) != len(labels):
            raise InputError(f"has {len(boxes)} boxes but {len(labels)} labels")
        for position, (box, label) in enumerate(zip(boxes, labels, strict=True)):
            with located(f"object {position}"):
                name = class_name(label, "the label")
                self.add_object(position, checks.as_box(box, "the box"), name)
        return len(boxes)

    def add_rows(self, rows: Any, keys: list[Any] | range, predicate_name: NameOf) -> None:
        """Adds rows of subject, object and predicate, whose ends are positions in `keys`."""
        for number, row in enumerate(checks.as_list(rows, "the relations")):
            with located(f"relation {number}"):
                first, second, predicate = checks.as_tuple(row, "the relation", 3)
                subject = keys[checks.as_index(first, "the subject", len(keys), "objects")]
                object_ = keys[checks.as_index(second, "the object", len(keys), "objects")]
                self.add_relation(subject, predicate_name(predicate, "the predicate"), object_)

    def tidy_names(self) -> None:
        """Keeps a stray space from making a class or a predicate of its own."""
        self._tidy(self.graph.objects, "label")
        self._tidy(self.graph.relations, "predicate")

    def _tidy(self, items: list[Any], attribute: str) -> None:
        for position, item in enumerate(items):
            name = getattr(item, attribute)
            if name and name != (tidy := single_spaced(name)):
                items[position] = replace(item, **{attribute: tidy})
                self.notes.append(Suspicious.NORMALIZED_NAME)


@lru_cache(maxsize=4096)
def single_spaced(name: str) -> str:
    return " ".join(name.split())


def new_scene(place: str, image_id: int | str, file_name: str, *, exif: bool) -> Scene:
    """`exif` says whether the format's boxes fit the image after EXIF rotation, or before it."""
    return Scene(place, image_id, SceneGraph(file_name=file_name, exif=exif))


def box_from_size(values: Any, name: str) -> Box:
    """The corners of x, y, width, height."""
    numbers = checks.as_tuple(values, name, 4)
    x, y, width, height = (checks.as_number(each, f"each number of {name}") for each in numbers)
    return checks.as_box((x, y, x + width, y + height), name)


def box_from_keys(item: Any) -> Box:
    """The corners of an object that has the keys x, y, w and h."""
    checks.as_mapping(item, "the object", *"xywh")
    return box_from_size([item[key] for key in "xywh"], "the box")


BACKGROUND = "__background__"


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
        """Takes a list of names, and returns the way to look its indices up."""
        with located(place):
            by_index = dict(enumerate(checks.as_list(listed, "the names"), first_index))
        return self.declare_ids(by_index, place)

    def declare_ids(self, by_id: Mapping[int, Any], place: object) -> NameOf:
        with located(place):
            names = {key: checks.as_text(name, f"name {key}") for key, name in by_id.items()}
        real = [single_spaced(name) for name in names.values() if name != BACKGROUND]
        if real and not self.names:
            self.findings.note(Suspicious.REPEATED_NAME, place, len(real) - len(set(real)))
        self.names |= dict.fromkeys(real)
        known = f"names {min(names)} to {max(names)}" if names else "has no names"

        def name_of(stored: Any, what: str) -> str | None:
            key = checks.as_integer(stored, what)
            if key not in names:
                raise InputError(f"{what} is {key}, which has no name; {place} {known}")
            return None if names[key] == BACKGROUND else names[key]

        return name_of


@dataclass
class Reading:
    """One pass of a reader over a file."""

    path: Path
    split: str | None  # One of the format's own splits of the file, or None for all of it.
    names_folder: Path
    findings: Findings
    classes: NameList
    predicates: NameList


@dataclass(frozen=True)
class Tabulated:
    """Scenes without objects and relations, which are in a table whose labels index `names`."""

    scenes: Iterable[Scene]
    table: GraphTable
    names: Vocabulary


@dataclass(frozen=True)
class Format:
    name: str
    recognizes: Callable[[Candidate], bool]
    read: Callable[[Reading], Iterator[Scene]]
    # Where images are looked for, from the annotation file's folder. {split} is filled in, and
    # {ending} with what the file's stem has after its last underscore.
    image_folders: tuple[str, ...] = ("images", ".")
    # Whether an image may have another suffix than the reader gives it.
    guesses_suffix: bool = False
    # The splits within one file, and whether they apply only where a folder or a split is named.
    splits: Callable[[Path], Iterable[str]] = lambda path: ()
    splits_are_optional: bool = False
    # Files that hold the same data, best first. A folder is read from the best that it has.
    alternatives: tuple[str, ...] = ()
    # For a format that is stored as arrays: the same as `read`, without a step for each object.
    read_table: Callable[[Reading], Tabulated] | None = None

    @property
    def __name__(self) -> str:
        """The key under which `FORMAT_REGISTRY.register` files it."""
        return self.name
