"""The record that training data, given boxes and predictions share."""

from dataclasses import dataclass, field
from typing import Any

from sgg_d2.errors import located
from sgg_d2.limits import MAX_OBJECTS_PER_RECORD, check_limit
from sgg_d2.utils import checks


@dataclass(frozen=True)
class GraphObject:
    """`box` is x1, y1, x2, y2 in pixels of the original image."""

    box: tuple[float, float, float, float]
    label: str | None = None
    score: float | None = None

    @classmethod
    def from_dict(cls, record: Any) -> "GraphObject":
        record = checks.as_mapping(record, "the object", "box")
        return cls(
            box=checks.as_box(record["box"], "'box'"),
            label=_optional(record, "label", checks.as_text),
            score=_optional(record, "score", checks.as_number),
        )

    def to_dict(self) -> dict[str, Any]:
        return _without_none(label=self.label, box=list(self.box), score=self.score)


@dataclass(frozen=True)
class GraphRelation:
    """`subject` and `object` are positions in the graph's objects."""

    subject: int
    predicate: str
    object: int
    score: float | None = None

    @classmethod
    def from_dict(cls, record: Any, num_objects: int) -> "GraphRelation":
        record = checks.as_mapping(record, "the relation", "subject", "predicate", "object")
        return cls(
            subject=checks.as_index(record["subject"], "'subject'", num_objects, "objects"),
            predicate=checks.as_text(record["predicate"], "'predicate'"),
            object=checks.as_index(record["object"], "'object'", num_objects, "objects"),
            score=_optional(record, "score", checks.as_number),
        )

    def to_dict(self) -> dict[str, Any]:
        return _without_none(
            subject=self.subject, predicate=self.predicate, object=self.object, score=self.score
        )


@dataclass
class SceneGraph:
    """The objects of one image and the relations between them. Predictions are best first.

    The boxes fit the upright image, after EXIF rotation, unless `exif` is False. If the file is
    a video, `frame` counts its frames from 0.
    """

    objects: list[GraphObject] = field(default_factory=list)
    relations: list[GraphRelation] = field(default_factory=list)
    file_name: str | None = None
    width: int | None = None
    height: int | None = None
    exif: bool = True
    frame: int | None = None

    @classmethod
    def from_dict(cls, record: Any) -> "SceneGraph":
        """Validates a parsed JSON record."""
        record = checks.as_mapping(record, "the record", "objects")
        graph = cls(
            file_name=_optional(record, "file_name", checks.as_text),
            width=_optional(record, "width", checks.as_integer, 1),
            height=_optional(record, "height", checks.as_integer, 1),
            exif=_optional(record, "exif", checks.as_flag) is not False,
            frame=_optional(record, "frame", checks.as_integer, 0),
        )
        objects = checks.as_list(record["objects"], "'objects'")
        check_limit(len(objects), MAX_OBJECTS_PER_RECORD, "objects")
        for position, item in enumerate(objects):
            with located(f"object {position}"):
                graph.objects.append(GraphObject.from_dict(item))
        for position, item in enumerate(_optional(record, "relations", checks.as_list) or []):
            with located(f"relation {position}"):
                graph.relations.append(GraphRelation.from_dict(item, len(graph.objects)))
        return graph

    def to_dict(self) -> dict[str, Any]:
        return _without_none(
            file_name=self.file_name,
            frame=self.frame,
            width=self.width,
            height=self.height,
            exif=None if self.exif else False,
            objects=[item.to_dict() for item in self.objects],
            relations=[relation.to_dict() for relation in self.relations],
        )

    def triplets(self) -> list[tuple[str | None, str, str | None]]:
        """Each relation in words, such as ("man", "riding", "horse")."""
        return [
            (self.objects[each.subject].label, each.predicate, self.objects[each.object].label)
            for each in self.relations
        ]


def _optional(record: dict[str, Any], key: str, check: Any, *limits: int) -> Any:
    return None if record.get(key) is None else check(record[key], repr(key), *limits)


def _without_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
