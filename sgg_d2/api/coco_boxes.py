"""Given boxes from a detector's results, or from annotations, in COCO's format."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphObject, SceneGraph
from sgg_d2.utils import checks
from sgg_d2.utils.files import read_json


def read_coco_boxes(
    path: Path, annotation_file: Path | None, files: Sequence[Path]
) -> Iterator[tuple[str, SceneGraph]]:
    """Yields a place for messages and the boxes of each image.

    Results hold only ids. Without an annotation file, classes are COCO's own, and an image's id is
    the name of one of `files`, as in 000000000139.jpg. Boxes of other images are then passed over.
    """
    content = read_json(path)
    index, index_file = content, path
    if not isinstance(content, dict):
        index, index_file = (
            (read_json(annotation_file), annotation_file) if annotation_file else (None, path)
        )
    with located(index_file):
        graphs, name_of = (
            _standard_index(files) if index is None else _read_index(index, index_file)
        )
    with located(path):
        if isinstance(content, dict):
            content = checks.as_mapping(content, "the file", "annotations")["annotations"]
        for number, entry in enumerate(checks.as_list(content, "COCO results")):
            with located(f"entry {number}"):
                checks.as_mapping(entry, "the entry", "image_id", "bbox")
                image = _plain_id(entry["image_id"])
                if image in graphs:
                    graphs[image].objects.append(_read_object(entry, name_of))
                elif index is not None:
                    raise InputError(f"{index_file} has no image with the id {image}")
        if content and not any(graph.objects for graph in graphs.values()):
            raise InputError("no image's name is one of its ids; give --coco-annotations")
    for image, graph in graphs.items():
        yield f"{path}, image {image}", graph


def _standard_index(files: Sequence[Path]) -> tuple[dict[str, SceneGraph], dict[str, str]]:
    if not files:
        raise InputError("names no image files; give the images, or --coco-annotations")
    # COCO 2014 has names such as COCO_val2014_000000000139.jpg.
    ids = [
        file.stem.rpartition("_")[2] if file.stem.startswith("COCO_") else file.stem
        for file in files
    ]
    graphs = {
        _plain_id(id_): SceneGraph(file_name=str(file))
        for id_, file in zip(ids, files, strict=True)
    }
    return graphs, {str(each["id"]): each["name"] for each in COCO_CATEGORIES if each["isthing"]}


def _read_index(index: Any, path: Path) -> tuple[dict[str, SceneGraph], dict[str, str]]:
    checks.as_mapping(index, "a COCO annotation file", "images", "categories")

    def rows(key: str, field: str) -> dict[str, dict[str, Any]]:
        listed = checks.as_list(index[key], repr(key))
        checked = [checks.as_mapping(row, f"each of {key!r}", "id", field) for row in listed]
        return {_plain_id(row["id"]): row for row in checked}

    graphs = {}
    for image, row in rows("images", "file_name").items():
        with located(f"image {image}"):
            graph = graphs[image] = SceneGraph.from_dict(row | {"objects": []})
        graph.file_name = str(_find_image(path, str(graph.file_name)))
    names = rows("categories", "name")
    return graphs, {key: checks.as_text(row["name"], "'name'") for key, row in names.items()}


def _find_image(index_file: Path, name: str) -> Path:
    """COCO itself has annotations/instances_val2017.json beside val2017/."""
    folders = (".", "images", "../images", f"../{index_file.stem.rpartition('_')[2]}")
    paths = [index_file.parent / folder / name for folder in folders]
    return next(filter(Path.exists, paths), paths[0])


def _read_object(entry: dict[str, Any], name_of: dict[str, str]) -> GraphObject:
    numbers = [
        checks.as_number(x, "each of 'bbox'") for x in checks.as_list(entry["bbox"], "'bbox'")
    ]
    if len(numbers) != 4:
        raise InputError("'bbox' must be x, y, width and height")
    x, y, width, height = numbers
    label = None
    if "category_id" in entry:
        label = name_of.get(_plain_id(entry["category_id"]))
        if label is None:
            raise InputError(
                f"no category has the id {entry['category_id']}; see --coco-annotations"
            )
    return GraphObject.from_dict(
        {"box": [x, y, x + width, y + height], "label": label, "score": entry.get("score")}
    )


def _plain_id(value: Any) -> str:
    """139, 139.0, "139" and "000139" are one id."""
    text = str(value).strip().removesuffix(".0")
    return (text.lstrip("0") or "0") if text.isdecimal() else text
