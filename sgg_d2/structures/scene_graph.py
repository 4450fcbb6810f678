"""The record that training data, given boxes and predictions share."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit
from sgg_d2.registry import graph_view
from sgg_d2.utils import checks

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True, slots=True)
class GraphObject:
    """`box` is x1, y1, x2, y2 in pixels of the original image."""

    box: tuple[float, float, float, float]
    label: str | None = None
    score: float | None = None

    @classmethod
    def from_dict(cls, record: Any) -> "GraphObject":
        get = checks.as_mapping(record, "the object", "box").get
        label, score = get("label"), get("score")
        return cls(
            checks.as_box(record["box"], "'box'"),
            None if label is None else sys.intern(str(checks.as_text(label, "'label'"))),
            None if score is None else checks.as_number(score, "'score'"),
        )

    def to_dict(self) -> dict[str, Any]:
        return _without_none(label=self.label, box=list(self.box), score=self.score)


@dataclass(frozen=True, slots=True)
class GraphRelation:
    """`subject` and `object` are positions in the graph's objects.

    `sentence` is the relation in words, and `importance` the number of captions that mention it.
    """

    subject: int
    predicate: str
    object: int
    score: float | None = None
    sentence: str | None = None
    importance: int | None = None

    @classmethod
    def from_dict(cls, record: Any, num_objects: int) -> "GraphRelation":
        get = checks.as_mapping(record, "the relation", "subject", "predicate", "object").get
        score, sentence, importance = get("score"), get("sentence"), get("importance")
        return cls(
            checks.as_index(record["subject"], "'subject'", num_objects, "objects"),
            checks.as_text(record["predicate"], "'predicate'"),
            checks.as_index(record["object"], "'object'", num_objects, "objects"),
            None if score is None else checks.as_number(score, "'score'"),
            None if sentence is None else checks.as_name(sentence, "'sentence'") or None,
            None if importance is None else checks.as_integer(importance, "'importance'", 0),
        )

    def to_dict(self) -> dict[str, Any]:
        return _without_none(
            subject=self.subject,
            predicate=self.predicate,
            object=self.object,
            score=self.score,
            sentence=self.sentence,
            importance=self.importance,
        )


@dataclass
class SceneGraph:
    """The objects of one image and the relations between them. Predictions are best first.

    The boxes fit the upright image, after EXIF rotation, unless `exif` is False. If the file is
    a video, `frame` counts its frames from 0. `captions` describe the whole image.
    """

    objects: list[GraphObject] = field(default_factory=list)
    relations: list[GraphRelation] = field(default_factory=list)
    file_name: str | None = None
    width: int | None = None
    height: int | None = None
    exif: bool = True
    frame: int | None = None
    captions: list[str] = field(default_factory=list)

    @classmethod
    def from_dict(cls, record: Any) -> "SceneGraph":
        """Validates a parsed JSON record."""
        record = checks.as_mapping(record, "the record", "objects")
        graph = cls(
            file_name=_optional(record, "file_name", checks.as_file_name),
            width=_optional(record, "width", checks.as_integer, 1),
            height=_optional(record, "height", checks.as_integer, 1),
            exif=_optional(record, "exif", checks.as_flag) is not False,
            frame=_optional(record, "frame", checks.as_integer, 0),
            captions=_optional(record, "captions", _as_captions) or [],
        )
        objects = checks.as_list(record["objects"], "'objects'")
        check_limit(len(objects), MAX_OBJECTS_PER_RECORD, "objects")
        graph.objects = _read_each("object", objects, GraphObject.from_dict)
        relations = _optional(record, "relations", checks.as_list) or []
        graph.relations = _read_each("relation", relations, GraphRelation.from_dict, len(objects))
        return graph

    def to_dict(self) -> dict[str, Any]:
        return _without_none(
            file_name=self.file_name,
            frame=self.frame,
            width=self.width,
            height=self.height,
            exif=None if self.exif else False,
            captions=list(self.captions) or None,
            objects=[item.to_dict() for item in self.objects],
            relations=[relation.to_dict() for relation in self.relations],
        )

    def triplets(self) -> list[tuple[str | None, str, str | None]]:
        """Each relation in words, such as ("man", "riding", "horse")."""
        return [
            (self.objects[each.subject].label, each.predicate, self.objects[each.object].label)
            for each in self.relations
        ]

    def shortened(
        self,
        top_k: int | None = None,
        min_score: float | None = None,
        merge_iou: float | None = None,
    ) -> "SceneGraph":
        """A copy with the same objects and fewer relations, which are taken to be best first.

        Args:
            top_k: how many to keep of those that pass the other two.
            min_score: drops those that score less. One without a score stays.
            merge_iou: drops a triplet if one that is kept has the same three names, and both
                of their boxes overlap this much.
        """
        relations: Iterable[GraphRelation] = self.relations
        if min_score is not None:
            lowest = checks.as_number(min_score, "min_score")
            relations = (each for each in relations if each.score is None or each.score >= lowest)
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
        """A copy with the same objects and a short list of relations, none repeating another.

        The relations are taken to be best first. Nested boxes with one label, and one box under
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
        """A copy with only the objects that are in a relation, numbered anew in their order."""
        related = sorted({end for each in self.relations for end in (each.subject, each.object)})
        moved = {old: new for new, old in enumerate(related)}
        return replace(
            self,
            objects=[self.objects[position] for position in related],
            relations=[
                replace(each, subject=moved[each.subject], object=moved[each.object])
                for each in self.relations
            ],
        )

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Nodes are positions in `objects`. Graph, nodes and edges have the record's fields."""
        import networkx

        record = self.to_dict()
        objects, relations = record.pop("objects"), record.pop("relations")
        graph = networkx.MultiDiGraph(**record)
        graph.add_nodes_from(enumerate(objects))
        graph.add_edges_from((each.pop("subject"), each.pop("object"), each) for each in relations)
        return graph

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return graph_view("dot")(self)

    def sentences(self) -> list[str]:
        """One for each relation, such as "man 2 riding horse", or its own `sentence`."""
        return graph_view("sentences")(self)

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows."""
        return graph_view("png")(self)


def _read_each(kind: str, items: list[Any], read: Callable[..., Any], *args: int) -> list[Any]:
    done: list[Any] = []
    try:
        for item in items:
            done.append(read(item, *args))
    except InputError as error:  # Not `located`, which would cost as much as reading the item.
        raise InputError(f"{kind} {len(done)}: {error}") from None
    return done


def _as_captions(value: Any, name: str) -> list[str]:
    """A blank one is allowed, since a captioner can write it."""
    return [checks.as_name(each, f"each of {name}") for each in checks.as_list(value, name)]


def _optional(record: dict[str, Any], key: str, check: Any, *limits: int) -> Any:
    return None if record.get(key) is None else check(record[key], repr(key), *limits)


def _without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
