"""Given boxes from a detector's results, or from annotations, in COCO's format."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from sgg_d2.api.names import ListedNames
from sgg_d2.data.formats import coco
from sgg_d2.data.formats.base import Candidate
from sgg_d2.data.formats.image_finder import ImageFinder
from sgg_d2.data.formats.json_stream import read_lists, read_members
from sgg_d2.data.formats.scene import box_from_size
from sgg_d2.data.formats.splits import split_of
from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphObject, SceneGraph
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json

logger = logging.getLogger(__name__)

_Index = tuple[dict[str, SceneGraph], dict[int, str]]  # Images and class names, by their ids.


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
    return graphs, {each["id"]: each["name"] for each in COCO_CATEGORIES if each["isthing"]}


def _by_category_id(names: Mapping[int, str], entries: list[Any], path: Path) -> dict[int, str]:
    """COCO counts classes from 1, and many detectors from 0. The ids may show which it is."""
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
    """139, 139.0, "139" and "000139" are one id."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdecimal() else text
