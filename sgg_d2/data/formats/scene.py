"""Defines `Scene`, in which a reader builds the graph of one image, and reads its boxes."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from sgg_d2.data.findings import Dropped, Finding, Suspicious
from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit, located
from sgg_d2.structures import GraphObject, GraphRelation, SceneGraph
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks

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
        named_as: the image's name in the annotations, once `file_name` has become its path.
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
    named_as: str | None = None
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
