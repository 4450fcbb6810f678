"""Reads and writes this project's format: one `SceneGraph` record on each line."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from sgg_d2.data.formats.base import Candidate, Format, Reading, Scene
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import SceneGraph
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
    for scene in _read_scenes(path, class_names):
        beside = Path(path).parent / scene.file_name
        if os.path.exists(beside) or not os.path.exists(scene.file_name):
            scene.graph.file_name = str(beside)
        yield scene.place, scene.graph


def write_graphs(path: PathLike, graphs: Iterable[SceneGraph]) -> None:
    """Writes one graph to a line. The file appears only once all of them are written."""
    with atomic_text(path) as file:
        for graph in graphs:
            file.write(json.dumps(graph.to_dict(), ensure_ascii=False) + "\n")


def _read_scenes(path: PathLike, class_names: Mapping[int, str] | None = None) -> Iterator[Scene]:
    # Files that were joined end to end have a BOM in the middle.
    lines = enumerate((line.lstrip("\ufeff") for line in read_lines(path)), start=1)
    records = ((number, line) for number, line in lines if line.strip())
    for image_id, (number, line) in enumerate(records):
        place = f"{path}, line {number}"
        with located(place):
            if line.strip() in ("{", "[") or line.startswith("[{"):
                raise InputError("each record must be a JSON object on one line of its own")
            record = parse_json(line)
            if class_names is not None:
                _name_labels(record, class_names)
            graph = SceneGraph.from_dict(record)
            if graph.file_name is None:
                raise InputError("the record has no 'file_name'")
        yield Scene(place, image_id, graph)


def _name_labels(record: Any, class_names: Mapping[int, str]) -> None:
    """Replaces the labels that are numbers, or digits, in a parsed record."""
    objects = checks.as_list(
        checks.as_mapping(record, "the record", "objects")["objects"], "'objects'"
    )
    for position, item in enumerate(objects):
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
    return _read_scenes(reading.path)


FORMAT = Format("JSONL", _recognizes, _read, image_folders=(".",))
