"""Which images to predict on, and with which boxes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sgg_d2.api.coco_boxes import read_coco_boxes
from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.data.images import check_image_size, read_image
from sgg_d2.data.videos import VIDEO_SUFFIXES, read_frames
from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph

IMAGE_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".png",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".ppm",
    ".pgm",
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
) -> list[Request]:
    """The images and videos of `inputs`, or if there are none, the images of the boxes file.

    Args:
        boxes_file: JSONL, or COCO results or annotations in a .json file.
        coco_annotations: has the file and class names that COCO results lack.
        output: the run's own folder, whose pictures are no input.
    """
    files = [file for path in inputs for file in _find_files(path, output)]
    if boxes_file is None:
        if not files:
            raise InputError("name an image or a folder, or give --boxes")
        return [Request(file, str(file)) for file in files]
    graphs: Iterable[tuple[str, SceneGraph]]
    if boxes_file.suffix.lower() == ".json":
        graphs = read_coco_boxes(boxes_file, coco_annotations, files)
    else:
        graphs = read_graphs(boxes_file)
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
    own_pictures = output and (output / "pictures").resolve()
    files = []
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith(".") and Path(folder, name).resolve() != own_pictures
        ]
        files += [Path(folder, name) for name in names if _is_picture_or_video(name)]
    if not files:
        raise InputError(f"{path}: holds no images or videos")
    return sorted(files)


def _is_picture_or_video(name: str) -> bool:
    suffix = Path(name).suffix.lower()
    return not name.startswith(".") and (suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES)


def _match(files: list[Path], records: list[Request], boxes_file: Path) -> Iterator[Request]:
    """By path or, where a record's path leads nowhere, by a name that is unique on both sides."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for record in records:
        by_path[record.path.resolve()].append(record)
        if not record.path.exists():
            by_name[record.path.name].append(record)
    uses = Counter(file.name for file in files)
    for file in files:
        matches = by_path[file.resolve()]
        if not matches and len(by_name[file.name]) == uses[file.name] == 1:
            matches = by_name[file.name]
        if not matches:
            raise InputError(f"{boxes_file}: has no record for {file}")
        yield from (replace(record, path=file) for record in matches)
