"""One image's annotations, as every reader hands them over."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from sgg_d2.data.findings import Dropped, Finding, Suspicious
from sgg_d2.errors import InputError, located
from sgg_d2.limits import MAX_OBJECTS_PER_RECORD, check_limit
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.utils import checks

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
