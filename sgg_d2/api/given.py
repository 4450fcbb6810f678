"""Boxes, labels, scores and pairs that a caller brings, checked against what a model can use."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from detectron2.structures import Instances
from detectron2.utils.logger import log_first_n

from sgg_d2.api.detector_results import ClassNames, read_detector_result
from sgg_d2.data.annotations import warn_of_respellings
from sgg_d2.data.survey import are_fractions
from sgg_d2.errors import (
    MAX_BOXES_FOR_A_MODEL,
    InputError,
    abridged,
    check_limit,
    located,
    unknown_name,
)
from sgg_d2.structures import SceneGraph, Task, Vocabulary
from sgg_d2.structures.vocabulary import fold
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, read_json

logger = logging.getLogger(__name__)

LabelMap = Mapping[str, str | None]
_MOST_REPORTED = 100_000


class LabelMatcher:
    """Matches a caller's labels to a model's classes, as spelt or else by `fold`.

    Args:
        classes: the names that the model was built with.
        label_map: new names for labels. A label that it maps to None loses its boxes.
        drop_unknown: drop the boxes of a label that the model does not know, and do not refuse it.
        understands: for a model that takes any label, whether it can tell anything from one.
    """

    def __init__(
        self,
        classes: Sequence[str],
        label_map: LabelMap | None = None,
        *,
        drop_unknown: bool = False,
        understands: Callable[[str], bool] | None = None,
    ) -> None:
        if not isinstance(label_map, Mapping | None):
            raise InputError("label_map must be a mapping; read_label_map reads one from a file")
        self._classes = classes
        self._exact = {name: index for index, name in enumerate(classes)}
        self._loose = {fold(name): index for name, index in reversed(self._exact.items())}
        self._drop_unknown, self._understands = drop_unknown, understands
        self._reported: set[str] = set()
        self._renamed: dict[str, str | None] = {}  # By each label as it is spelt, and folded.
        spelt = {}
        for label, target in (label_map or {}).items():
            with located(f"the label map's entry for {label!r}"):
                if target is not None and not self.takes_any_label:
                    self._find(target)
                spelt[label] = target and checks.as_text(target, "its name")
                self._renamed[fold(label)] = spelt[label]
        self._renamed |= spelt
        # In lower case, all names that the model or the map has.
        self.listed = self._loose.keys() | self._renamed.keys()

    @property
    def takes_any_label(self) -> bool:
        """Whether the model accepts labels that it was not built with."""
        return self._understands is not None

    def __call__(self, labels: Iterable[str]) -> list[int | None]:
        """Returns the class of each label, or None for one that is dropped."""
        return [None if self.drops(x) else self._find(self.renamed(x)) for x in labels]

    def renamed(self, label: str) -> str:
        """Returns the label's new name in the map, or else the label."""
        return self._target(label) or label

    def unknown(self, labels: Iterable[str]) -> list[str]:
        """Returns the labels that mean nothing to the model, and that the map does not drop."""
        knows = self._understands or (lambda name: fold(name) in self._loose)
        return [x for x in labels if self._target(x) and not knows(self.renamed(x))]

    def drops(self, label: str | None) -> bool:
        """Says whether the boxes with this label are left out."""
        if label is None:
            return False
        is_mapped_away = self._target(label) is None
        return is_mapped_away or (self._drop_unknown and bool(self.unknown([label])))

    def report_unknown(self, labels: Iterable[str]) -> None:
        """Warns of the labels that are respelt, or unknown and not refused, once for each."""
        labels = sorted(set(labels) - self._reported)
        if len(self._reported) > _MOST_REPORTED:  # A server's clients may send ever new ones.
            self._reported = set()
        self._reported.update(labels)
        if labels and not self.takes_any_label:
            unmapped = Vocabulary(tuple(x for x in labels if fold(x) not in self._renamed), ())
            warn_of_respellings([unmapped], Vocabulary(tuple(self._exact), ()))
        if (self._drop_unknown or self.takes_any_label) and (new := self.unknown(labels)):
            logger.warning(
                "The model does not know %s, so such boxes are %s. --label-map FILE (label_map= "
                "in Python) renames a label to one that it knows.",
                abridged(map(repr, new), 50),
                "dropped" if self._drop_unknown else "related by their layout alone",
            )

    def _target(self, label: str) -> str | None:
        """Returns what the map makes of a label. An exact match wins."""
        by_fold = self._renamed.get(fold(label), label)
        return self._renamed.get(label, by_fold)

    def _find(self, label: str) -> int:
        index = self._exact.get(label, self._loose.get(fold(label)))
        if index is None:
            raise unknown_name("class", label, self._classes)
        return index


def read_label_map(path: PathLike) -> LabelMap:
    """Reads a JSON object such as {"cell phone": "phone", "toaster": null}."""
    content = read_json(path)
    with located(path):
        return {
            label: None if target is None else checks.as_text(target, f"the entry for {label!r}")
            for label, target in checks.as_mapping(content, "a label map").items()
        }


@dataclass(frozen=True)
class GivenObjects:
    """The objects that a caller brought, once they are checked.

    Attributes:
        boxes: x1, y1, x2, y2 of each, in pixels of the original image.
        classes: the label of each, or None if the model is to find the labels.
        names: what `classes` index, for a model that takes any label. Otherwise they are its own.
        scores: one for each box, where the boxes came with any.
        scores_rank: whether those enter the triplets' scores.
        image_size: height and width, for a model that is given no image.
        pairs: the positions of subject and object of the only pairs to score, or None for all.
        dropped: the positions, among the boxes of a call, of those that are left out.
    """

    boxes: list[tuple[float, float, float, float]]
    classes: list[int] | None
    # The repr is stored, as a fingerprint, with a run that may be resumed.
    names: tuple[str, ...] | None = field(default=None, repr=False)
    scores: list[float | None] | None = field(default=None, repr=False)
    scores_rank: bool = field(default=False, repr=False)
    image_size: tuple[int, int] | None = field(default=None, repr=False)
    pairs: list[tuple[int, int]] | None = field(default=None, repr=False)
    dropped: frozenset[int] = field(default=frozenset(), repr=False, compare=False)

    def refuse_fractions(self, height: int, width: int) -> None:
        """Raises an `InputError` if the boxes are fractions of an image of this size."""
        corners = np.reshape(self.boxes, (-1, 4))
        if are_fractions(corners, np.array([len(corners)]), np.array([[width, height]]))[0]:
            raise InputError(
                "the boxes lie within the first pixel, so they are fractions of the image and not "
                f"pixels; multiply x by {width} and y by {height}. With transformers, pass "
                "target_sizes to the post-processing"
            )

    def coordinate_warning(self, image: np.ndarray) -> str | None:
        """Says why the boxes may not be in pixels of the (H, W, 3) image, if they look wrong."""
        corners, size = np.reshape(self.boxes, (-1, 4)), image.shape[1::-1]
        if len(corners) and corners.max() <= 1.5 and min(size) > 4:
            return "the boxes look like fractions of the image, but are read as pixels"
        if (corners[:, :2] > size).any() or (corners[:, 2:] < 0).any():
            return "a box lies wholly outside the image; were the boxes made at another size?"
        return None

    doubt = coordinate_warning  # Its released name.


def pairs_among(kept: Sequence[int], pairs: Iterable[Sequence[int]]) -> list[tuple[int, int]]:
    """Renumbers pairs of boxes once only the `kept` positions are left, and sorts them.

    A pair that has lost a box is left out with a warning, and a repeated one comes once.
    """
    moved = {old: new for new, old in enumerate(kept)}
    distinct = {(subject, object_) for subject, object_ in pairs}
    whole = sorted((moved[a], moved[b]) for a, b in distinct if a in moved and b in moved)
    if len(whole) < len(distinct):
        message = "Some given pairs are not scored, since one of their boxes is left out."
        log_first_n(logging.WARNING, message, name=__name__)
    return whole


def with_users_keys(graph: SceneGraph, record: SceneGraph, labels: LabelMatcher) -> SceneGraph:
    """Gives a graph, its objects and its given pairs the keys that only their record has.

    Args:
        record: has the graph's boxes, and those that `labels` drops. Its relations are given pairs.
    """
    kept = [at for at, item in enumerate(record.objects) if not labels.drops(item.label)]
    objects, relations = graph.objects, graph.relations
    if len(kept) == len(objects):
        pairs = zip(objects, kept, strict=True)
        objects = [replace(found, extras=record.objects[at].extras) for found, at in pairs]
        # Of a pair that is named twice, the first relation with keys gives them.
        if keys := {(x.subject, x.object): x.extras for x in record.relations[::-1] if x.extras}:
            relations = [
                replace(x, extras=keys.get((kept[x.subject], kept[x.object]))) for x in relations
            ]
    return replace(graph, objects=objects, relations=relations, extras=record.extras)


def scores_rank(box_scores: str) -> bool:
    """Reads a value of `--box-scores`."""
    if box_scores not in ("rank", "ignore"):
        raise unknown_name("use of the boxes' scores", str(box_scores), ["rank", "ignore"])
    return box_scores == "rank"


class GivenChecker:
    """Turns what a caller brings into `GivenObjects`, or says why the model cannot use it.

    Args:
        task: what the model needs to be given.
        classes: the names that it was built with.
        label_map, options: see `LabelMatcher`.
        box_scores: "rank" if the boxes' scores enter the triplets' scores, and "ignore" if not.
    """

    def __init__(
        self,
        task: Task,
        classes: Sequence[str],
        label_map: LabelMap | None,
        *,
        box_scores: str = "ignore",
        **options: Any,
    ) -> None:
        self._task = task
        self._classes = classes
        self._box_scores = box_scores
        scores_rank(box_scores)  # Checks it.
        self.labels = LabelMatcher(classes, label_map, **options)

    def __call__(self, boxes: Any, labels: Sequence[str | None] | None) -> GivenObjects | None:
        """Checks (N, 4) boxes and their N names. Returns None if the model is to find the boxes."""
        if boxes is None:
            if self._task.boxes_given:
                raise InputError(f"a {self._task.value} model needs the objects' boxes")
            if labels is not None:
                raise InputError("labels need boxes")
            return None
        rows = read_detector_result(boxes).boxes
        labels = [None] * len(rows) if labels is None else list(labels)
        if len(labels) != len(rows):
            raise InputError(f"there are {len(rows)} boxes and {len(labels)} labels")
        kept = self._kept(labels)
        with located("the image"):
            check_limit(len(kept), MAX_BOXES_FOR_A_MODEL, "boxes")
        corners = [checks.as_box(rows[i], f"box {i}") for i in kept]
        names = [checks.as_text(labels[i], f"label {i}") for i in kept if labels[i] is not None]
        if self._task is Task.SGCLS or not (names or self._task.labels_given):
            return GivenObjects(corners, None)
        if len(names) != len(kept):
            reason = "give one for each" if names else "a predcls model needs one for each"
            raise InputError(f"there are {len(kept)} boxes and {len(names)} labels; {reason}")
        self.labels.report_unknown(label for label in labels if label is not None)
        if not self.labels.takes_any_label:
            return GivenObjects(corners, [x for x in self.labels(names) if x is not None])
        names = [self.labels.renamed(name) for name in names]
        index_of = {name: index for index, name in enumerate(sorted(set(names)))}
        return GivenObjects(corners, [index_of[name] for name in names], tuple(index_of))

    def with_scores(
        self,
        given: GivenObjects,
        labels: Sequence[str | None],
        scores: Sequence[float | None],
        box_scores: str | None = None,
    ) -> GivenObjects:
        """Adds the boxes' scores to what was made of those boxes and `labels`.

        `box_scores` is "rank" or "ignore", for this call alone.
        """
        ranks = scores_rank(self._box_scores if box_scores is None else box_scores)
        kept = {position: scores[position] for position in self._kept(labels)}
        for position, score in kept.items():
            if ranks and score is not None and not 0 <= score <= 1:
                raise InputError(
                    f"box {position} has the score {score:g}, and those that rank must be from 0 "
                    'to 1; scale them, or pass --box-scores ignore (scores="ignore" in Python)'
                )
        if all(score is None for score in kept.values()):
            return given
        return replace(given, scores=list(kept.values()), scores_rank=ranks)

    def with_pairs(
        self, given: GivenObjects, labels: Sequence[str | None], pairs: Any
    ) -> GivenObjects:
        """Adds (P, 2) pairs of the boxes, each once, to what was made of those and `labels`.

        A pair is left out with either of its boxes. None adds nothing, so all pairs are scored.
        """
        if pairs is None:
            return given
        rows = set()
        for number, pair in enumerate(checks.as_list(checks.unwrapped(pairs), "pairs")):
            ends = checks.as_tuple(checks.unwrapped(pair), f"pair {number}", 2)
            name = f"a position in pair {number}"
            rows.add(tuple(checks.as_index(end, name, len(labels), "boxes") for end in ends))
        return replace(given, pairs=pairs_among(self._kept(labels), rows))

    def from_result(
        self,
        result: Any,
        image_size: Sequence[int] | None,
        labels: Any = None,
        class_names: ClassNames | None = None,
        scores: Any = None,
        box_scores: str | None = None,
        *,
        check: Callable[[Any, Any], GivenObjects | None] | None = None,
        pairs: Any = None,
    ) -> GivenObjects:
        """Reads rows of corners, or any detector's result, for an image of this height and width.

        The other arguments are those of `SceneGraphPredictor.__call__`, and `check` is a
        predictor's `check_given`, which then checks the boxes and names in place of this object.
        """
        # An SGCls model finds its own labels, so names that do not fit must not stop it.
        class_names = None if self._task is Task.SGCLS else class_names
        found = read_detector_result(result, labels, class_names, self.labels.listed)
        boxes, count = found.boxes, len(found.boxes)
        if image_size and found.image_size and found.image_size != tuple(image_size):
            scale = np.tile(np.divide(image_size, found.image_size)[::-1], 2)
            boxes = [checks.as_box(box, f"box {i}") * scale for i, box in enumerate(boxes)]
        names = self._named(found.labels or [None] * count)
        if scores is not None:
            scores = checks.as_list(checks.unwrapped(scores), "scores")
            scores = read_detector_result({"boxes": boxes, "scores": scores}).scores
        given = (check or self)(boxes, names)
        assert given is not None
        dropped = frozenset(range(count)).difference(self._kept(names))
        given = replace(given, image_size=found.image_size, dropped=dropped)
        given = self.with_pairs(given, names, pairs)
        return self.with_scores(given, names, scores or found.scores or [None] * count, box_scores)

    def from_instances(
        self,
        found: Instances,
        image: np.ndarray,
        labels: Sequence[str] | None,
        class_names: Sequence[str] | None,
    ) -> GivenObjects | None:
        """Does as `from_result`, for detectron2's `Instances` and an (H, W, 3) image."""
        return self.from_result(found, image.shape[:2], labels, class_names)

    def _kept(self, labels: Sequence[str | None]) -> list[int]:
        return [position for position, label in enumerate(labels) if not self.labels.drops(label)]

    def _named(self, labels: Sequence[str | int | None]) -> list[str | None]:
        """Names any class numbers that came without names, by the model's own classes."""
        if self._task is Task.SGCLS or not any(isinstance(label, int) for label in labels):
            return [None if isinstance(label, int) else label for label in labels]
        if self.labels.takes_any_label:
            raise InputError("the labels are class numbers; pass their names as class_names")
        message = "Class numbers are read as this model's classes; if not, pass class_names."
        log_first_n(logging.WARNING, message, name=__name__)
        names = self._classes
        return [
            names[checks.as_index(x, "a class", len(names), "names")] if isinstance(x, int) else x
            for x in labels
        ]
