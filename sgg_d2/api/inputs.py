"""Which images to predict on, and with which boxes."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

import numpy as np

from sgg_d2.api.coco_boxes import read_coco_boxes
from sgg_d2.api.output_folder import OutputFolder
from sgg_d2.data.formats.base import Candidate
from sgg_d2.data.formats.jsonl import FORMAT as JSONL
from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.data.path_endings import PathEndings
from sgg_d2.data.videos import VIDEO_SUFFIXES, read_frames
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import SceneGraph

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jp2", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
}


@dataclass(frozen=True, slots=True)
class Request:
    """An image or a video, and any record of its boxes. `place` names either in messages."""

    path: Path
    place: str
    given: SceneGraph | None = None

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    @property
    def exif(self) -> bool:
        return self.given is None or self.given.exif

    def read(self, frame_step: int) -> Iterator[tuple[int | None, np.ndarray]]:
        """The frame number, which is None for an image, and the RGB pixels of each picture."""
        if self.is_video:
            yield from read_frames(self.path, frame_step)
        elif self.given is None:
            yield None, read_image(self.path)
        else:
            with located(self.place):
                rgb = read_image(self.path, self.exif)
                check_image_size(rgb, str(self.path), self.given.width, self.given.height)
            yield None, rgb


def list_requests(
    inputs: Sequence[Path],
    boxes_file: Path | None = None,
    *,
    coco_annotations: Path | None = None,
    min_box_score: float | None = None,
    output: Path | None = None,
    class_names: Mapping[int, str] | None = None,
) -> list[Request]:
    """The images and videos of `inputs`, or if there are none, the images of the boxes file.

    Args:
        boxes_file: JSONL, or COCO results or annotations in a .json file.
        coco_annotations: has the file and class names that COCO results lack.
        output: the run's own folder, whose drawings are no input.
        class_names: what the boxes' class numbers stand for.
    """
    files = [file for path in inputs for file in _find_files(path, output)]
    if boxes_file is None:
        if not files:
            raise InputError("name an image or a folder, or give --boxes")
        return [Request(file, str(file)) for file in files]
    graphs: Iterable[tuple[str, SceneGraph]]
    if boxes_file.suffix.lower() == ".json" and not JSONL.recognizes(Candidate(boxes_file)):
        graphs = read_coco_boxes(boxes_file, coco_annotations, files, class_names)
    else:
        graphs = read_graphs(boxes_file, class_names)
    records = [
        Request(Path(str(graph.file_name)), place, _boxes_only(graph, min_box_score))
        for place, graph in graphs
    ]
    if not records:
        raise InputError(f"{boxes_file}: has no records")
    requests = list(_match(files, records, boxes_file)) if files else records
    if video := next((each for each in requests if each.is_video), None):
        raise InputError(f"{video.place}: boxes can be given for images, not for videos")
    return requests


def _boxes_only(graph: SceneGraph, min_score: float | None) -> SceneGraph:
    objects = [
        x for x in graph.objects if min_score is None or x.score is None or x.score >= min_score
    ]
    return replace(graph, objects=objects, relations=[])


def _find_files(path: Path, output: Path | None) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    found = sorted(_walk(path, visited=set()))
    files = [file for file in found if file.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES]
    if len(files) < len(found):
        suffixes = (
            {file.suffix.lower() or file.name for file in found} - IMAGE_SUFFIXES - VIDEO_SUFFIXES
        )
        logger.info(
            "%s: passing over %d other files (%s)",
            path,
            len(found) - len(files),
            abridged(sorted(suffixes)),
        )
    if output is not None:
        files = list(filterfalse(OutputFolder(output).holds_as_drawing, files))
    if not files:
        raise InputError(f"{path}: holds no images or videos")
    return files


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """All files that are not hidden, also behind links to folders, each folder once."""
    if folder.resolve() not in visited:
        visited.add(folder.resolve())
        for entry in sorted(folder.glob("[!.]*"), key=lambda entry: (entry.is_symlink(), entry)):
            yield from _walk(entry, visited) if entry.is_dir() else [entry]


def _match(files: list[Path], records: list[Request], boxes_file: Path) -> Iterator[Request]:
    """By path or, where a record's leads nowhere, by an ending that is unique on both sides."""
    by_path = defaultdict(list)
    for record in records:
        by_path[os.path.realpath(record.path)].append(record)
    lost = [record for record in records if not os.path.exists(record.path)]
    of_lost = PathEndings(str(record.path) for record in lost)
    of_files = PathEndings(map(str, files if lost else ()))
    for position, file in enumerate(files):
        matches = by_path.get(os.path.realpath(file))
        if matches is None:
            best = of_lost.find(str(file)).position
            if best is None or of_files.find(of_lost.paths[best]).position != position:
                raise InputError(f"{boxes_file}: has no record for {file}")
            matches = [lost[best]]
        yield from (replace(record, path=file) for record in matches)
