"""Reads and writes this project's format: one `SceneGraph` record on each line."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sgg_d2.data.findings import converting
from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.image_finder import ImageFinder
from sgg_d2.data.formats.scene import Scene, read_box
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import SceneGraph
from sgg_d2.structures.scene_graph import OBJECT_KEYS, RECORD_KEYS, RELATION_KEYS
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, atomic_text, parse_json, read_lines


def read_graphs(
    path: PathLike, class_names: Mapping[int, str] | None = None
) -> Iterator[tuple[str, SceneGraph]]:
    """Reads the graphs of a JSONL file or pipe one at a time.

    A relative `file_name` is joined to the folder of the file. If only the working folder has
    that image, as with what `predict` wrote, it stays as it is.

    Args:
        path: the file.
        class_names: the names of class numbers. With them, a label may be such a number.

    Yields:
        The record's place in the file, for messages, and its graph.
    """
    finder = ImageFinder(FORMAT, Path(path), "", None)
    for scene in _read_scenes(path, class_names):
        scene.graph.file_name = finder.as_named(scene.file_name)
        yield scene.place, scene.graph


def write_graphs(path: PathLike, graphs: Iterable[SceneGraph]) -> None:
    """Writes one graph to a line. The file appears only once all of them are written."""
    with atomic_text(path) as file:
        for graph in graphs:
            file.write(json.dumps(graph.to_dict(), ensure_ascii=False) + "\n")


def read_records(path: PathLike) -> Iterator[tuple[str, Any]]:
    """Yields the place and the parsed JSON of each line that is not blank."""
    # Files that were joined end to end have a BOM in the middle.
    lines = enumerate((line.lstrip("\ufeff") for line in read_lines(path)), start=1)
    for number, line in lines:
        if line and not line.isspace():
            place = f"{path}, line {number}"
            with located(place):
                if line[:99].strip() in ("{", "[") or line.startswith("[{"):
                    raise InputError("each record must be a JSON object on one line of its own")
                record = parse_json(line)
            yield place, record


def _read_scenes(
    path: PathLike,
    class_names: Mapping[int, str] | None = None,
    box_format: str | None = None,
    needs_predicates: bool = True,
) -> Iterator[Scene]:
    for image_id, (place, record) in enumerate(read_records(path)):
        with located(place):
            if class_names is not None:
                _name_labels(record, class_names)
            if box_format is not None:
                _make_corners(record, box_format)
            if not needs_predicates:
                fill_in_predicates(record)
            graph = _as_graph(record)
        yield Scene(place, image_id, graph)


def _as_graph(record: Any) -> SceneGraph:
    try:
        graph = SceneGraph.from_dict(record)
    except InputError as error:
        if not str(error).endswith(checks.SIZE_FOR_CORNERS):
            raise
        raise InputError(f"{error} {converting('--box-format xywh')} makes corners") from None
    if graph.file_name is None:
        checks.as_mapping(graph.extras or {}, "the record", "file_name")
    return graph


def _objects_of(record: Any) -> list[Any]:
    objects = checks.as_mapping(record, "the record", "objects")["objects"]
    return checks.as_list(objects, "'objects'")


def _make_corners(record: Any, box_format: str) -> None:
    """Replaces the boxes of a parsed record, which are in `box_format`, by their corners."""
    for position, item in enumerate(_objects_of(record)):
        with located(f"object {position}"):
            box = checks.as_mapping(item, "the object", "box")["box"]
            item["box"] = read_box(box, "'box'", box_format)


def fill_in_predicates(record: Any) -> None:
    """Gives one stand-in predicate to all relations of a parsed record, which only name pairs."""
    relations = checks.as_mapping(record, "the record").get("relations")
    for relation in relations if isinstance(relations, list) else ():
        if isinstance(relation, dict):
            relation["predicate"] = "related to"


def _name_labels(record: Any, class_names: Mapping[int, str]) -> None:
    """Replaces the labels that are numbers, or digits, in a parsed record."""
    for position, item in enumerate(_objects_of(record)):
        label = item.get("label") if isinstance(item, dict) else None
        is_digits = isinstance(label, str) and label.isdecimal()
        if isinstance(label, int | float) or (is_digits and label not in class_names.values()):
            with located(f"object {position}"):
                number = checks.as_integer(label, "'label'")
                if number not in class_names:
                    raise InputError(
                        f"class {number} has no name; they are {abridged(class_names)}"
                    )
            item["label"] = class_names[number]


def _recognizes(file: Candidate) -> bool:
    is_misnamed = file.has_key(1, "file_name") and file.has_key(1, "objects")
    return is_misnamed or file.suffix in (".jsonl", ".ndjson") or file.path.is_fifo()


def _read(reading: Reading) -> Iterator[Scene]:
    options = reading.class_names, reading.box_format, reading.needs_predicates
    for scene in _read_scenes(reading.path, *options):
        graph = scene.graph
        for holder, items, known in (
            ("record", [graph], RECORD_KEYS),
            ("object", graph.objects, OBJECT_KEYS),
            ("relation", graph.relations, RELATION_KEYS),
        ):
            for item in items:
                if item.extras:
                    stated = [key for key in known if getattr(item, key) not in (None, [])]
                    reading.findings.note_keys(holder, [*stated, *item.extras], known, scene.place)
        yield scene


FORMAT = Format(
    "JSONL",
    _recognizes,
    _read,
    image_folders=(".",),
    takes_class_names=True,
    takes_box_format=True,
    has_whole_paths=True,
)
