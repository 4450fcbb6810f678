"""Which images to predict on, and with which boxes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sgg_d2.data.formats.jsonl import read_graphs
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True)
class Request:
    """An image, and the record that gives its boxes. `place` names either in messages."""

    path: Path
    place: str
    given: SceneGraph | None = None


def list_requests(inputs: Sequence[Path], boxes_file: Path | None = None) -> list[Request]:
    """The images of `inputs`, or if there are none, those of the boxes file."""
    images = [image for path in inputs for image in _find_images(path)]
    if boxes_file is None:
        if not images:
            raise InputError("name an image or a folder, or give --boxes")
        return [Request(image, str(image)) for image in images]
    records = [
        Request(Path(str(graph.file_name)), place, graph)
        for place, graph in read_graphs(boxes_file)
    ]
    if not records:
        raise InputError(f"{boxes_file}: has no records")
    return list(_match(images, records, boxes_file)) if images else records


def _find_images(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [path]
    images = [
        file
        for file in sorted(path.rglob("*"))
        if file.suffix.lower() in IMAGE_SUFFIXES
        and not file.name.startswith(".")
        and file.is_file()
    ]
    if not images:
        raise InputError(f"{path}: holds no images")
    return images


def _match(images: list[Path], records: list[Request], boxes_file: Path) -> Iterator[Request]:
    """By path, or by name alone for the one record of that name whose own path leads nowhere."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for record in records:
        by_path[record.path.resolve()].append(record)
        if not record.path.exists():
            by_name[record.path.name].append(record)
    for image in images:
        matches = by_path[image.resolve()]
        if not matches and len(by_name[image.name]) == 1:
            matches = by_name.pop(image.name)
        if not matches:
            raise InputError(f"{boxes_file}: has no record for {image}")
        yield from (replace(record, path=image) for record in matches)
