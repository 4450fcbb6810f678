"""Gives the objects of a video ids that stay the same from frame to frame."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sgg_d2.errors import InputError
from sgg_d2.layers.boxes import ContinuousBoxes
from sgg_d2.structures import GraphObject
from sgg_d2.utils import checks

ObjectId = str | int | float

# An object that is missed keeps its id until this many frames after it was last seen.
_MOST_FRAMES_UNSEEN = 30
# Boxes are compared with this share of their size and these pixels added on every side, so that a
# small object still overlaps itself after a quick move.
_MARGIN, _MARGIN_PIXELS = 0.3, 5
# The least IoU of two such boxes that show one object, with the same label and with another.
_LEAST_IOU, _LEAST_IOU_RELABELLED = 0.2, 0.6
# Among rival matches, an IoU counts this much if the label differs, or if the object was missed.
_DISCOUNT = 0.7


@dataclass(frozen=True)
class _Track:
    """An object as it was last seen, and the number of that frame."""

    item: GraphObject
    frame: int


class ObjectTracker:
    """Matches each frame's objects to those of earlier frames, by overlap and label.

    It looks at no pixels. New objects are numbered from 1 and from left to right, so the order of
    the boxes does not matter, and no number is used twice. Once the caller has given an id, new
    objects without one get "new-1" and so on, which the caller's next numbers cannot repeat.
    """

    def __init__(self) -> None:
        self._tracks: dict[ObjectId, _Track] = {}
        self._last_frame = -1
        self._num_made = 0
        self._has_given_ids = False

    def update(
        self, objects: Sequence[GraphObject], frame: int, given: Sequence[ObjectId | None] = ()
    ) -> list[ObjectId]:
        """Returns the id of each object of the frame with this number.

        Args:
            given: the caller's id for each object, from `checked_ids`. None is to be matched.
        """
        ids = {position: x for position, x in enumerate(given) if x is not None}
        self._has_given_ids |= bool(ids)
        unknown = [position for position in range(len(objects)) if position not in ids]
        unknown.sort(key=lambda position: (objects[position].box, objects[position].label))
        matches = self._match([objects[position] for position in unknown], set(ids.values()))
        for number, position in enumerate(unknown):
            ids[position] = matches[number] if number in matches else self._new_id()

        self._tracks |= {x: _Track(objects[position], frame) for position, x in ids.items()}
        oldest = frame - _MOST_FRAMES_UNSEEN
        self._tracks = {x: track for x, track in self._tracks.items() if track.frame >= oldest}
        self._last_frame = frame
        return [ids[position] for position in range(len(objects))]

    def _new_id(self) -> ObjectId:
        self._num_made += 1
        return f"new-{self._num_made}" if self._has_given_ids else self._num_made

    def _match(self, objects: list[GraphObject], taken: set[ObjectId]) -> dict[int, ObjectId]:
        """Pairs objects with ids that are not `taken`, best match first. Keys are positions."""
        free = [x for x in self._tracks if x not in taken]
        if not (objects and free):
            return {}
        tracks = [self._tracks[x] for x in free]
        earlier = [track.item for track in tracks]
        ious = ContinuousBoxes().iou(_widened(objects)[:, None], _widened(earlier))
        is_near = ious >= _LEAST_IOU
        candidates = []
        for (row, column), iou in zip(
            is_near.nonzero().tolist(), ious[is_near].tolist(), strict=True
        ):
            is_relabelled = objects[row].label != earlier[column].label
            was_missed = tracks[column].frame < self._last_frame
            if not is_relabelled or iou >= _LEAST_IOU_RELABELLED:
                candidates.append((-iou * _DISCOUNT ** (is_relabelled + was_missed), row, column))
        matches, used = {}, set()
        for _, row, column in sorted(candidates):
            if row not in matches and column not in used:
                matches[row] = free[column]
                used.add(column)
        return matches


def _widened(objects: Sequence[GraphObject]) -> Tensor:
    """Returns the (N, 4) boxes with their margins."""
    starts, ends = torch.tensor([item.box for item in objects]).chunk(2, dim=1)
    margins = _MARGIN * (ends - starts) + _MARGIN_PIXELS
    return torch.cat([starts - margins, ends + margins], dim=1)


def checked_ids(ids: Any) -> list[ObjectId | None]:
    """Reads a list, an array or a tensor of one frame's ids, which are distinct JSON scalars."""
    values = [checks.unwrapped(x) for x in checks.as_list(checks.unwrapped(ids), "ids")]
    for value in values:
        is_number = isinstance(value, float) and math.isfinite(value)
        if not (is_number or isinstance(value, str | int | None)):
            raise InputError(f"an id must be text, a finite number or null, not {value!r:.40}")
    for value, count in Counter(values).items():
        if count > 1 and value is not None:
            raise InputError(f"{count} objects have the id {value!r}; null stands for no id")
    return values
