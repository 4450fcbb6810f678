"""Drops relations that repeat a better one between look-alike boxes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sgg_d2.structures.scene_graph import GraphObject, GraphRelation


def without_near_duplicates(
    relations: Iterable["GraphRelation"], objects: Sequence["GraphObject"], min_iou: float
) -> Iterator["GraphRelation"]:
    @cache
    def look_alikes(position: int) -> set[int]:
        one = objects[position]
        return {
            number
            for number, other in enumerate(objects)
            if other.label == one.label and _iou(one.box, other.box) >= min_iou
        }

    # For a subject and a predicate, the objects with which they would repeat a kept triplet.
    taken: dict[tuple[int, str], set[int]] = defaultdict(set)
    for each in relations:
        if each.object not in taken[each.subject, each.predicate]:
            yield each
            for subject in look_alikes(each.subject):
                taken[subject, each.predicate] |= look_alikes(each.object)


def _iou(a: Sequence[float], b: Sequence[float]) -> float:
    width, height = (max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    union = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (a, b)) - width * height
    return width * height / union if union else float(a == b)
