"""Picks from ranked triplets a few that a person would mention, none of which repeats another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sgg_d2.structures.scene_graph import GraphObject, GraphRelation

# Only so many of the best triplets are looked at.
NUM_CANDIDATES = 2000

# Two boxes are one object at this IoU, whatever their labels.
_SAME_OBJECT_IOU = 0.8
# At this one they may be, so the same thing is not said of both.
_ALIKE_IOU = 0.5
# A box is *nested* in another that covers this share of it, unless it is so much smaller that it
# is likelier to be another object farther away.
_NESTED_SHARE, _NESTED_SIZE = 0.8, 0.2
# A triplet must score this share of the best one's score. It is not a fixed threshold, which
# would leave nothing where the objects are unusual.
_LEAST_SHARE = 0.3
# A triplet's interest is multiplied by these for each one already listed that has the same two
# labels, and for each that has already said where its smaller object is.
_SAME_WORDS, _SAME_OBJECT = 0.35, 0.5


def without_near_duplicates(
    relations: Iterable["GraphRelation"], objects: Sequence["GraphObject"], min_iou: float
) -> Iterator["GraphRelation"]:
    """Yields the relations that do not repeat an earlier one that was kept.

    Args:
        relations: ranked best first.
        objects: what the relations' positions refer to.
        min_iou: a relation repeats another if they have the same three names, and both their
            subjects' and their objects' boxes have at least this IoU.
    """

    @cache
    def look_alikes(position: int) -> set[int]:
        item = objects[position]
        return {
            number
            for number, other in enumerate(objects)
            if other.label == item.label and _iou(item.box, other.box) >= min_iou
        }

    # For a subject and a predicate, the objects with which they would repeat a kept triplet.
    taken: dict[tuple[int, str], set[int]] = defaultdict(set)
    for relation in relations:
        if relation.object not in taken[relation.subject, relation.predicate]:
            yield relation
            for subject in look_alikes(relation.subject):
                taken[subject, relation.predicate] |= look_alikes(relation.object)


def _iou(a: Sequence[float], b: Sequence[float]) -> float:
    width, height = (max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    union = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - width * height
    return width * height / union if union else float(a == b)


def short_relations(
    relations: Sequence["GraphRelation"], objects: Sequence["GraphObject"], limit: int | None
) -> list["GraphRelation"]:
    """Chooses at most `limit` of the relations, which are best first, and keeps their order.

    Of several boxes for one object only the best is related. Two objects get one relation, in one
    direction. A triplet is worth listing for its score, and for how large and central its objects
    are. It is worth less the more like it have been listed.
    """
    boxes = np.array([item.box for item in objects]).reshape(-1, 4)
    is_repeat = repeated_objects(objects)
    best_of_pair: dict[frozenset[int], GraphRelation] = {}
    for edge in relations[:NUM_CANDIDATES]:
        if edge.subject != edge.object and not (is_repeat[edge.subject] or is_repeat[edge.object]):
            best_of_pair.setdefault(frozenset((edge.subject, edge.object)), edge)
    if not (candidates := list(best_of_pair.values())):
        return []
    ends = np.array([(edge.subject, edge.object) for edge in candidates])
    scores = np.array([1 if edge.score is None else max(edge.score, 0) for edge in candidates])
    # A triplet's score holds its objects' scores once. A doubtful object counts against it again.
    confidence = np.array([1 if item.score is None else max(item.score, 0) for item in objects])
    interest = scores * np.sqrt((_prominence(boxes) * confidence)[ends].prod(axis=1))
    by_size = np.take_along_axis(ends, _areas(boxes)[ends].argsort(axis=1, kind="stable"), axis=1)
    smaller = by_size[:, 0]
    interest *= _tightness(boxes, by_size, scores)
    least = _LEAST_SHARE * interest.max()
    is_open = scores >= _LEAST_SHARE * scores[interest.argmax()]

    predicates = _numbered([edge.predicate for edge in candidates])
    labels = np.sort(_numbered([item.label for item in objects])[ends], axis=1)
    _, iou = _overlaps(boxes)
    alike = iou > _ALIKE_IOU
    chosen: list[int] = []
    while len(chosen) != limit and (is_open := is_open & (interest >= least)).any():
        best = int(np.where(is_open, interest, -1).argmax())
        chosen.append(best)
        same_predicate, same_smaller = predicates == predicates[best], smaller == smaller[best]
        alike_ends = alike[ends[best], ends].all(axis=1)
        same_labels = (labels == labels[best]).all(axis=1)
        is_open &= ~(same_predicate & alike_ends)
        # After "wheel on car", it is no news that another is on it, or that the car has another.
        same_end, turned_end = ((ends == x).any(axis=1) for x in (ends[best], ends[best][::-1]))
        is_open &= ~(same_labels & (same_predicate & same_end | turned_end))
        # One shirt has one wearer, and one cup stands on one table.
        is_open &= ~(same_smaller & (same_predicate | same_labels))
        interest[same_labels] *= _SAME_WORDS
        interest[same_smaller] *= _SAME_OBJECT
    return [candidates[position] for position in sorted(chosen)]


def repeated_objects(objects: Sequence["GraphObject"]) -> np.ndarray:
    """Returns (N,) whether each box shows an object that has a better, or an earlier, box.

    Two boxes show one object if they nearly coincide, or if they are nested and have one label.
    """
    nested, iou = _overlaps(np.array([item.box for item in objects]).reshape(-1, 4))
    labels = _numbered([item.label and item.label.casefold() for item in objects])
    is_same = (iou >= _SAME_OBJECT_IOU) | (nested & (labels[:, None] == labels))
    is_kept = np.zeros(len(objects), bool)
    for position in np.argsort([-(item.score or 0) for item in objects], kind="stable"):
        is_kept[position] = not (is_same[position] & is_kept).any()
    return ~is_kept


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def _shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the (...) areas of the intersections of (..., 4) and (..., 4) boxes."""
    ends = np.minimum(first[..., 2:], second[..., 2:])
    return (ends - np.maximum(first[..., :2], second[..., :2])).clip(min=0).prod(axis=-1)


def _overlaps(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for (N, 4) boxes, (N, N) whether one is nested in the other, and (N, N) IoUs."""
    shared, areas = _shared_areas(boxes[:, None], boxes), _areas(boxes) + 1e-12
    small, large = np.minimum.outer(areas, areas), np.maximum.outer(areas, areas)
    nested = (shared >= _NESTED_SHARE * small) & (small >= _NESTED_SIZE * large)
    return nested, shared / (small + large - shared)


def _tightness(boxes: np.ndarray, pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns (R,) weights: 1, or less if a triplet's smaller object also fits a tighter box.

    A window within a truck belongs to the truck, and not to the building behind it.

    Args:
        boxes: (N, 4).
        pairs: (R, 2) positions in `boxes`, with the smaller box first.
        scores: (R,) the triplets' scores.
    """
    (smaller, larger), areas = pairs.T, _areas(boxes) + 1e-12
    is_within = _shared_areas(boxes[smaller], boxes[larger]) >= _NESTED_SHARE * areas[smaller]
    best, tightest = np.zeros(len(boxes)), np.full(len(boxes), np.inf)
    np.maximum.at(best, smaller, scores)
    is_rival = is_within & (scores >= _LEAST_SHARE * best[smaller])
    np.minimum.at(tightest, smaller[is_rival], areas[larger[is_rival]])
    return np.where(is_within, np.minimum(tightest[smaller] / areas[larger], 1) ** 0.5, 1)


def _prominence(boxes: np.ndarray) -> np.ndarray:
    """Returns (N,) weights, from 1 for a large box amid all others to 0.1 for an outlying speck."""
    start, end = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    corners = (boxes.reshape(-1, 2, 2) - start) / np.maximum(end - start, 1e-9)
    size = np.clip(_areas(corners.reshape(-1, 4)) / 0.03, 1e-3, 1) ** 0.25
    return size * (1 - np.square(corners.mean(axis=1) - 0.5).sum(axis=1))


def _numbered(names: Sequence[str | None]) -> np.ndarray:
    """Returns a number for each name, which is the same for equal names."""
    number_of = {name: number for number, name in enumerate(names)}
    return np.array([number_of[name] for name in names])
