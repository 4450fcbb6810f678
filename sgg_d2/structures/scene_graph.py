"""Defines `SceneGraph`, which holds annotations, given boxes and predictions alike."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit
from sgg_d2.registry import graph_view
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks

if TYPE_CHECKING:
    import networkx

OBJECT_KEYS = frozenset(("box", "label", "score"))
RELATION_KEYS = frozenset(("subject", "predicate", "object", "score", "sentence", "importance"))
RECORD_KEYS = frozenset(
    ("file_name", "frame", "width", "height", "exif", "captions", "objects", "relations")
) | {"relation_nms"}


@dataclass(frozen=True, slots=True)
class GraphObject:
    """One object of a scene graph.

    Attributes:
        box: x1, y1, x2, y2 in pixels of the original image.
        label: the name of its class, if that is known.
        score: the confidence of a detection. An annotation has none.
        extras: the user's own keys, such as "track_id". They take no part in comparisons.
    """

    box: tuple[float, float, float, float]
    label: str | None = None
    score: float | None = None
    extras: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    @property
    def id(self) -> Any:
        """The key "id" of `extras`, or None. It stays the same through the frames of a video."""
        return self.extras.get("id") if self.extras else None

    @classmethod
    def from_dict(cls, record: Any) -> "GraphObject":
        """Builds an object from parsed JSON, and raises an `InputError` for a wrong value."""
        get = checks.as_mapping(record, "the object", "box").get
        label, score = get("label"), get("score")
        return cls(
            checks.as_box(record["box"], "'box'"),
            None if label is None else sys.intern(str(checks.as_text(label, "'label'"))),
            None if score is None else checks.as_number(score, "'score'"),
            _extras(record, OBJECT_KEYS),
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the object as JSON values, without the fields that are None."""
        known = _without_none(label=self.label, box=list(self.box), score=self.score)
        return _with_extras(known, self.extras)


@dataclass(frozen=True, slots=True)
class GraphRelation:
    """One edge of a scene graph, which reads "subject predicate object".

    Attributes:
        subject, object: positions in `SceneGraph.objects`.
        predicate: the name of the relation, such as "riding".
        score: the confidence of a prediction. An annotation has none.
        sentence: the relation in words, in a topic scene graph.
        importance: the number of the image's captions that mention it, in a topic scene graph.
        extras: the user's own keys. They take no part in comparisons.
    """

    subject: int
    predicate: str
    object: int
    score: float | None = None
    sentence: str | None = None
    importance: int | None = None
    extras: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def from_dict(cls, record: Any, num_objects: int) -> "GraphRelation":
        """Builds a relation from parsed JSON, and checks it against the graph's `num_objects`."""
        get = checks.as_mapping(record, "the relation", "subject", "predicate", "object").get
        score, sentence, importance = get("score"), get("sentence"), get("importance")
        return cls(
            checks.as_index(record["subject"], "'subject'", num_objects, "objects"),
            checks.as_text(record["predicate"], "'predicate'"),
            checks.as_index(record["object"], "'object'", num_objects, "objects"),
            None if score is None else checks.as_number(score, "'score'"),
            None if sentence is None else checks.as_name(sentence, "'sentence'") or None,
            None if importance is None else checks.as_integer(importance, "'importance'", 0),
            _extras(record, RELATION_KEYS),
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the relation as JSON values, without the fields that are None."""
        known = _without_none(
            subject=self.subject,
            predicate=self.predicate,
            object=self.object,
            score=self.score,
            sentence=self.sentence,
            importance=self.importance,
        )
        return _with_extras(known, self.extras)


_values_of = attrgetter(*(x.name for x in fields(GraphRelation)))
_compared_values_of = attrgetter(*(x.name for x in fields(GraphRelation) if x.compare))


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class FoundRelation(GraphRelation):
    """A relation together with its two objects. It equals its entry in `SceneGraph.relations`.

    Attributes:
        subject_node, object_node: the objects at the positions `subject` and `object`.
    """

    subject_node: GraphObject
    object_node: GraphObject

    def __eq__(self, other: Any) -> bool:
        if not isinstance(other, GraphRelation):
            return NotImplemented
        return _compared_values_of(self) == _compared_values_of(other)

    __hash__ = GraphRelation.__hash__


WantedObject = str | int | GraphObject


@dataclass
class SceneGraph:
    """The objects of one image and the relations between them.

    Attributes:
        objects: the nodes.
        relations: the edges. Predicted ones are sorted best first.
        file_name: the path of the image or video.
        width, height: the image's size in pixels.
        exif: whether the boxes fit the upright image, after EXIF rotation, or the stored pixels.
        frame: the number of the frame, from 0, if the file is a video.
        captions: sentences that describe the whole image.
        extras: the user's own keys, such as "camera". They take no part in comparisons.
        relation_nms: its settings, such as "at IoU 0.6", if that ranked the relations.
    """

    objects: list[GraphObject] = field(default_factory=list)
    relations: list[GraphRelation] = field(default_factory=list)
    file_name: str | None = None
    width: int | None = None
    height: int | None = None
    exif: bool = True
    frame: int | None = None
    captions: list[str] = field(default_factory=list)
    extras: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    relation_nms: str | None = field(default=None, repr=False)

    @classmethod
    def from_dict(cls, record: Any) -> "SceneGraph":
        """Builds a graph from a parsed JSON record. An `InputError` names any wrong value."""
        record = checks.as_mapping(record, "the record", "objects")
        graph = cls(
            file_name=_optional(record, "file_name", checks.as_file_name),
            width=_optional(record, "width", checks.as_integer, 1),
            height=_optional(record, "height", checks.as_integer, 1),
            exif=_optional(record, "exif", checks.as_flag) is not False,
            frame=_optional(record, "frame", checks.as_integer, 0),
            captions=_optional(record, "captions", _as_captions) or [],
            extras=_extras(record, RECORD_KEYS),
            relation_nms=_optional(record, "relation_nms", checks.as_text),
        )
        objects = checks.as_list(record["objects"], "'objects'")
        check_limit(len(objects), MAX_OBJECTS_PER_RECORD, "objects")
        graph.objects = _read_items("object", objects, GraphObject.from_dict)
        relations = _optional(record, "relations", checks.as_list) or []
        graph.relations = _read_items("relation", relations, GraphRelation.from_dict, len(objects))
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Returns the graph as the JSON record that `from_dict` reads, without unset fields."""
        known = _without_none(
            file_name=self.file_name,
            frame=self.frame,
            width=self.width,
            height=self.height,
            exif=None if self.exif else False,
            captions=list(self.captions) or None,
            relation_nms=self.relation_nms,
            objects=[item.to_dict() for item in self.objects],
            relations=[relation.to_dict() for relation in self.relations],
        )
        return _with_extras(known, self.extras)

    def triplets(self) -> list[tuple[str | None, str, str | None]]:
        """Returns each relation as three names, such as ("man", "riding", "horse")."""
        return [
            (self.objects[edge.subject].label, edge.predicate, self.objects[edge.object].label)
            for edge in self.relations
        ]

    def find(
        self,
        subject: WantedObject | Iterable[WantedObject] | None = None,
        predicate: str | Iterable[str] | None = None,
        object: WantedObject | Iterable[WantedObject] | None = None,
        *,
        min_score: float | None = None,
    ) -> list[FoundRelation]:
        """Returns the relations that match, best first. Those without a score come last.

        Names match whatever their letter case and spacing. None matches anything, and a list
        matches what any of its entries does.

        Example:
            for found in graph.find(predicate="on", object="box"):
                print(found.subject_node.label, found.subject_node.box, found.score)

        Args:
            subject, object: a label, a position in `objects`, or a `GraphObject`. One of another
                graph, such as an earlier frame's, stands for the object with its `id`.
            predicate: a name.
            min_score: as in `shortened`.
        """
        subjects, objects = self._positions(subject, "subject"), self._positions(object, "object")
        predicates = {fold(checks.as_text(name, "predicate")) for name in _listed(predicate)}
        found = [
            FoundRelation(
                *_values_of(edge),
                subject_node=self.objects[edge.subject],
                object_node=self.objects[edge.object],
            )
            for edge in self.shortened(min_score=min_score).relations
            if edge.subject in subjects and edge.object in objects
            if predicate is None or fold(edge.predicate) in predicates
        ]
        return sorted(found, key=lambda edge: math.inf if edge.score is None else -edge.score)

    def _positions(self, wanted: Any, role: str) -> set[int]:
        """Returns the positions of the objects that an argument of `find` means."""
        numbered = list(enumerate(self.objects))
        positions = set(range(len(numbered))) if wanted is None else set()
        for one in _listed(wanted):
            if isinstance(one, str):
                name = fold(checks.as_text(one, role))
                positions.update(i for i, x in numbered if x.label and fold(x.label) == name)
            elif isinstance(one, GraphObject):
                alike = (i for i, x in numbered if (x == one if one.id is None else x.id == one.id))
                positions.update([i for i, x in numbered if x is one] or alike)
            else:
                positions.add(checks.as_index(one, role, len(numbered), "objects"))
        return positions

    def shortened(
        self,
        top_k: int | None = None,
        min_score: float | None = None,
        merge_iou: float | None = None,
    ) -> "SceneGraph":
        """Returns a copy with the same objects and fewer relations, which must be best first.

        Args:
            top_k: how many relations to keep of those that pass the other two filters.
            min_score: drops the relations that score less. One without a score stays.
            merge_iou: drops a relation if a kept one has the same three names, and both their
                subjects' and their objects' boxes have at least this IoU.
        """
        relations: Iterable[GraphRelation] = self.relations
        if min_score is not None:
            lowest = checks.as_number(min_score, "min_score")
            relations = (edge for edge in relations if edge.score is None or edge.score >= lowest)
        if merge_iou is not None:
            threshold = checks.as_number(merge_iou, "merge_iou")
            if not 0 <= threshold <= 1:
                raise InputError(f"merge_iou must be between 0 and 1, not {merge_iou}")
            from sgg_d2.structures.short_graph import without_near_duplicates  # It needs NumPy.

            relations = without_near_duplicates(relations, self.objects, threshold)
        if top_k is not None:
            relations = islice(relations, checks.as_integer(top_k, "top_k", minimum=0))
        return replace(self, objects=list(self.objects), relations=list(relations))

    def condensed(self, top_k: int | None = 20) -> "SceneGraph":
        """Returns a copy with the same objects and a few relations, none repeating another.

        The relations must be best first. Nested boxes with one label, and one box under
        several labels, count as one object. Two objects get one relation. Large, central and
        different things are preferred, and triplets far below the best one are left out.

        Args:
            top_k: the most relations to keep.
        """
        from sgg_d2.structures.short_graph import short_relations  # It needs NumPy.

        limit = None if top_k is None else checks.as_integer(top_k, "top_k", minimum=0)
        relations = short_relations(self.relations, self.objects, limit)
        return replace(self, objects=list(self.objects), relations=relations)

    def without_unrelated_objects(self) -> "SceneGraph":
        """Returns a copy with only the objects that are in a relation, renumbered in order."""
        related = sorted({end for edge in self.relations for end in (edge.subject, edge.object)})
        moved = {old: new for new, old in enumerate(related)}
        return replace(
            self,
            objects=[self.objects[position] for position in related],
            relations=[
                replace(edge, subject=moved[edge.subject], object=moved[edge.object])
                for edge in self.relations
            ],
        )

    def to_networkx(self, flat: bool = False) -> "networkx.MultiDiGraph":
        """Returns the graph for NetworkX, whose nodes are the positions in `objects`.

        The graph, its nodes and its edges have the fields of `to_dict` as attributes.

        Args:
            flat: use only numbers and text, as `networkx.write_graphml` and `write_gexf` need. A
                box becomes x1, y1, x2 and y2, and a nested value JSON. A user's key that means
                something else in those files gets a prefix, so an object's "id" is "object_id".
        """
        if flat:
            return graph_view("flat networkx")(self)
        import networkx

        record = self.to_dict()
        objects, relations = record.pop("objects"), record.pop("relations")
        graph = networkx.MultiDiGraph()
        graph.graph.update(record)
        graph.add_nodes_from(enumerate(objects))
        graph.add_edges_from((edge.pop("subject"), edge.pop("object"), edge) for edge in relations)
        return graph

    def to_dot(self) -> str:
        """Returns the graph in Graphviz's DOT language."""
        return graph_view("dot")(self)

    def sentences(self) -> list[str]:
        """Returns each relation's `sentence`, or else a phrase such as "man 2 riding horse"."""
        return graph_view("sentences")(self)

    def to_text(self, scores: bool = False, extras: bool = True) -> str:
        """Returns a compact text for a language model's prompt: the objects, then the relations.

        Each object has a rough place and size, as in "man 2 (top left, small)".

        Args:
            scores: add the scores of objects and relations.
            extras: add the user's own keys.
        """
        return graph_view("text")(self, scores, extras)

    def _repr_png_(self) -> bytes | None:
        """Returns the picture that a Jupyter notebook shows."""
        return graph_view("png")(self)


def _listed(wanted: Any) -> Iterable[Any]:
    """Returns an argument that may be None, one value or several as a collection."""
    wanted = checks.unwrapped(wanted)
    if isinstance(wanted, str) or not isinstance(wanted, Iterable):
        return [] if wanted is None else [wanted]
    return wanted


def _read_items(kind: str, items: list[Any], read: Callable[..., Any], *args: int) -> list[Any]:
    done: list[Any] = []
    try:
        for item in items:
            done.append(read(item, *args))
    except InputError as error:  # Not `located`, which would cost as much as reading the item.
        raise InputError(f"{kind} {len(done)}: {error}") from None
    return done


def _as_captions(value: Any, name: str) -> list[str]:
    """Checks a list of captions. A blank one is allowed, since a captioning model can write it."""
    return [checks.as_name(caption, f"each of {name}") for caption in checks.as_list(value, name)]


def _optional(record: dict[str, Any], key: str, check: Any, *limits: int) -> Any:
    return None if record.get(key) is None else check(record[key], repr(key), *limits)


def _extras(record: dict[str, Any], known: frozenset[str]) -> dict[str, Any] | None:
    if known.issuperset(record):
        return None
    return {key: value for key, value in record.items() if key not in known}


def _with_extras(known: dict[str, Any], extras: Mapping[str, Any] | None) -> dict[str, Any]:
    return known | {key: extras[key] for key in extras if key not in known} if extras else known


def _without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
