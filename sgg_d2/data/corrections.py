"""Corrects mistakes that run through a whole data set, as the user tells `sgg-d2 data` to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sgg_d2.data.findings import DroppedKind, Findings
from sgg_d2.data.images import read_picture_size, read_whole_size
from sgg_d2.data.survey import LARGEST_FRACTION
from sgg_d2.errors import MAX_OBJECTS_PER_RECORD, InputError, check_limit, located
from sgg_d2.utils import checks

if TYPE_CHECKING:  # The formats import this module.
    from sgg_d2.data.formats.scene import Scene

_WHOLE_IMAGE = {"fractions": 1, "percent": 100}


class Skipped(DroppedKind):
    """What corrections leave out."""

    BAD_IMAGE = "records whose image is absent or damaged"


@dataclass(frozen=True)
class Corrections:
    """What to change in every record. They apply in the order in which they are listed.

    Attributes:
        skip_bad_images: leave out the records whose image is absent or damaged.
        orientation: "upright" or "stored": whether the boxes were drawn after EXIF rotation or
            before it. The size becomes the image's.
        box_scale: a factor for all corners; "fractions" or "percent" of the image; or "stated" for
            boxes drawn at the size that their record states. The size becomes the image's.
        clip_boxes: cut the boxes to the image.
        merge_records: join the records of one image, and their equal objects.
    """

    skip_bad_images: bool = False
    orientation: str | None = None
    box_scale: str | float | None = None
    clip_boxes: bool = False
    merge_records: bool = False

    def __post_init__(self) -> None:
        if self.orientation not in (None, "upright", "stored"):
            raise InputError(f"--orientation must be upright or stored, not {self.orientation!r}")
        if self.box_scale not in (None, "stated", *_WHOLE_IMAGE):
            name = "--box-scale, unless it is fractions, percent or stated,"
            if checks.as_number(self.box_scale, name) <= 0:
                raise InputError(f"{name} must be above 0")

    def apply(self, scenes: Iterable[Scene], findings: Findings) -> Iterator[Scene]:
        """Yields the corrected scenes. Only `merge_records` holds them all in memory."""
        corrected = (scene for scene in scenes if self._correct(scene, findings))
        return _merged(corrected) if self.merge_records else corrected

    def _correct(self, scene: Scene, findings: Findings) -> bool:
        """Changes a scene in place, and returns whether it is kept."""
        graph, stated = scene.graph, scene.size
        if self.skip_bad_images:
            try:
                read_whole_size(scene.file_name)
            except InputError as error:
                findings.note(Skipped.BAD_IMAGE, error)
                return False
        if self.orientation:
            graph.exif = self.orientation == "upright"
        with located(scene.place):
            if self.orientation or self.box_scale:
                graph.width, graph.height = self._true_size(scene)
            if self.box_scale:
                _move_corners(scene, _corners(scene) * np.tile(self._factors(scene, stated), 2))
            if self.clip_boxes:
                size = scene.size or read_picture_size(scene.file_name, graph.exif)
                _move_corners(scene, _corners(scene).clip(0, np.tile(size, 2)))
        return True

    def _true_size(self, scene: Scene) -> tuple[int | None, int | None]:
        try:
            return read_picture_size(scene.file_name, scene.graph.exif)
        except InputError:
            needs_file = self.orientation or self.box_scale == "stated"
            if needs_file or (self.box_scale in _WHOLE_IMAGE and not scene.size):
                raise
            return scene.graph.width, scene.graph.height

    def _factors(self, scene: Scene, stated: tuple[int, int] | None) -> np.ndarray:
        """Returns (2,) what x and y are multiplied by. `stated` is the record's former size."""
        size = np.array(scene.size or (1, 1), float)
        if self.box_scale == "stated":
            return size / (stated or size)
        if self.box_scale == "fractions" and _corners(scene).max(initial=0) > LARGEST_FRACTION:
            return np.ones(2)  # A file that was joined from several may have pixels too.
        if self.box_scale in _WHOLE_IMAGE:
            return size / _WHOLE_IMAGE[str(self.box_scale)]
        return np.full(2, checks.as_number(self.box_scale, "--box-scale"))


def _corners(scene: Scene) -> np.ndarray:
    return np.reshape([item.box for item in scene.graph.objects], (-1, 4))


def _move_corners(scene: Scene, corners: np.ndarray) -> None:
    boxes = (checks.as_box(row, "the corrected box") for row in corners.round(3).tolist())
    objects = zip(scene.graph.objects, boxes, strict=True)
    scene.graph.objects = [replace(item, box=box) for item, box in objects]


def _merged(scenes: Iterable[Scene]) -> Iterator[Scene]:
    """Yields a scene for each image or frame, in the order of their first records."""
    firsts: dict[tuple[str, int | None], Scene] = {}
    for scene in scenes:
        first = firsts.setdefault((scene.file_name, scene.graph.frame), scene)
        if first is scene:
            objects = enumerate(scene.graph.objects)
            scene.positions = {(item.box, item.label): position for position, item in objects}
        else:
            with located(scene.place):
                _add_to(first, scene)
    yield from firsts.values()


def _add_to(first: Scene, other: Scene) -> None:
    graph = first.graph
    if (first.size, graph.exif) != (other.size, other.graph.exif):
        raise InputError(f"states another size or 'exif' for its image than {first.place}")
    moved: list[int] = []
    for position, item in enumerate(other.graph.objects):
        moved.append(first.positions.setdefault((item.box, item.label), len(graph.objects)))
        if moved[-1] == len(graph.objects):
            graph.objects.append(item)
        if position in other.crowd:
            first.crowd.add(moved[-1])
    check_limit(len(graph.objects), MAX_OBJECTS_PER_RECORD, "objects with earlier records'")
    graph.relations += [
        replace(edge, subject=moved[edge.subject], object=moved[edge.object])
        for edge in other.graph.relations
    ]
    graph.captions += [text for text in other.graph.captions if text not in graph.captions]
    graph.extras = {**(other.graph.extras or {}), **(graph.extras or {})} or None
