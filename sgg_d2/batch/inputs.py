"""Lists the images of a run and their given boxes, from JSONL or from COCO's formats."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from sgg_d2.api.names import ListedNames
from sgg_d2.batch.output_folder import OutputFolder
from sgg_d2.data.formats import coco
from sgg_d2.data.formats.base import Candidate, box_from_size, split_of
from sgg_d2.data.formats.image_finder import ImageFinder
from sgg_d2.data.formats.json_stream import read_lists, read_members
from sgg_d2.data.formats.jsonl import FORMAT as JSONL
from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.data.images import VIDEO_SUFFIXES, check_image_size, read_frames, read_image
from sgg_d2.data.path_endings import PathEndings
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import GraphObject, SceneGraph
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json

logger = logging.getLogger(__name__)

_Index = tuple[dict[str, SceneGraph], dict[int, str]]  # Images and class names, by their ids.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".jp2", ".png", ".bmp", ".gif"),
    *(".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm"),
}


@dataclass(frozen=True, slots=True)
class Request:
    """One input of a run.

    Attributes:
        path: an image or a video.
        place: names the file, or the record of its boxes, in messages.
        given: that record, if boxes are given.
    """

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
        """Yields each picture's frame number, which is None for an image, and its RGB pixels."""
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
    """Lists the images and videos of a run, each with its boxes if those are given.

    Args:
        inputs: files and folders. If there are none, the boxes file names the images.
        boxes_file: JSONL, or COCO results or annotations in a .json file.
        coco_annotations: has the file and class names that COCO results lack.
        min_box_score: boxes with a lower score are left out.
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
    if video := next((request for request in requests if request.is_video), None):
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
    """Yields all files that are not hidden, also behind links to folders, each folder once."""
    if folder.resolve() not in visited:
        visited.add(folder.resolve())
        for entry in sorted(folder.glob("[!.]*"), key=lambda entry: (entry.is_symlink(), entry)):
            yield from _walk(entry, visited) if entry.is_dir() else [entry]


def _match(files: list[Path], records: list[Request], boxes_file: Path) -> Iterator[Request]:
    """Finds each file's record by its path or, failing that, by a unique ending of the path."""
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


def read_coco_boxes(
    path: Path,
    annotation_file: Path | None,
    files: Sequence[Path],
    class_names: Mapping[int, str] | None = None,
) -> Iterator[tuple[str, SceneGraph]]:
    """Yields a place for messages and the boxes of each image.

    Results hold only ids. Without an annotation file, classes are COCO's own, and an image's id is
    the name of one of `files`, as in 000000000139.jpg. Boxes of other images are then passed over.
    `class_names` take the place of COCO's.
    """
    entries: Iterable[tuple[Any, Any]]
    if coco.has_sections(Candidate(path)):
        annotation_file = path
        entries = ((number, entry) for _, number, entry in read_members(path, ["annotations"]))
    else:
        entries = enumerate(checks.as_list(read_json(path), f"{path}: COCO results"))
    graphs, names = (
        _read_index(annotation_file) if annotation_file else _standard_index(path, files)
    )
    if class_names is not None:
        if annotation_file:
            raise InputError(f"{annotation_file}: names the classes itself, so leave --classes out")
        entries = list(entries)
        names = _by_category_id(class_names, [entry for _, entry in entries], path)
    has_entries = False
    for number, entry in entries:
        has_entries = True
        with located(f"{path}: entry {number}"):
            checks.as_mapping(entry, "the entry", "image_id", "bbox")
            image = _plain_id(entry["image_id"])
            if image in graphs:
                graphs[image].objects.append(_read_object(entry, names))
            elif annotation_file:
                raise InputError(f"{annotation_file} has no image with the id {image}")
    if not has_entries and annotation_file is path:
        raise InputError(f"{path}: has no 'annotations'")
    if has_entries and not any(graph.objects for graph in graphs.values()):
        raise InputError(f"{path}: no image's name is one of its ids; give --coco-annotations")
    for image, graph in graphs.items():
        yield f"{path}, image {image}", graph


def _standard_index(path: Path, files: Sequence[Path]) -> _Index:
    if not files:
        raise InputError(f"{path}: names no image files; give the images, or --coco-annotations")
    # COCO 2014 has names such as COCO_val2014_000000000139.jpg.
    ids = [
        file.stem.rpartition("_")[2] if file.stem.startswith("COCO_") else file.stem
        for file in files
    ]
    graphs = {
        _plain_id(id_): SceneGraph(file_name=str(file))
        for id_, file in zip(ids, files, strict=True)
    }
    return graphs, {kind["id"]: kind["name"] for kind in COCO_CATEGORIES if kind["isthing"]}


def _by_category_id(names: Mapping[int, str], entries: list[Any], path: Path) -> dict[int, str]:
    """Numbers a list of names from 1, as COCO does, unless the ids show that they start at 0."""
    ids = {_plain_id(entry.get("category_id")) for entry in entries if isinstance(entry, dict)}
    if not isinstance(names, ListedNames) or "0" in ids:
        return dict(names)
    if str(len(names)) not in ids:
        logger.warning(
            "%s: category 1 is taken to be the first class, %r. If the ids count from 0, give "
            '--classes as a JSON object, such as {"0": "cup", "1": "table"}.',
            path,
            names[0],
        )
    return {number + 1: name for number, name in names.items()}


def _read_index(path: Path) -> _Index:
    lists = read_lists(path, "images", "categories")
    finder, graphs = ImageFinder(coco.FORMAT, path, split_of(path), None), {}
    for key, scene in coco.read_images(path, lists["images"], exif=True):
        scene.graph.file_name = finder.find(scene.file_name)
        graphs[_plain_id(key)] = scene.graph
    with located(f"{path}, 'categories'"):
        return graphs, coco.read_categories(lists["categories"])


def _read_object(entry: dict[str, Any], names: dict[int, str]) -> GraphObject:
    label, score = None, entry.get("score")
    if "category_id" in entry:
        label = names.get(checks.as_integer(entry["category_id"], "'category_id'"))
        if label is None:
            raise InputError(
                f"no category has the id {entry['category_id']}; "
                "see --coco-annotations and --classes"
            )
    box = box_from_size(checks.as_tuple(entry["bbox"], "'bbox'", 4), "'box'")
    return GraphObject(box, label, None if score is None else checks.as_number(score, "'score'"))


def _plain_id(value: Any) -> str:
    """Spells an id so that 139, 139.0, "139" and "000139" are the same."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdecimal() else text
