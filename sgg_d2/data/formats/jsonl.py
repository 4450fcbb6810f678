"""The project's own format: one `SceneGraph` record per line."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.scene import Scene
from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import PathLike, atomic_path, parse_json, read_lines


def read_graphs(path: PathLike) -> Iterator[tuple[str, SceneGraph]]:
    """Yields each record's place in the file, for messages, and its graph.

    A relative `file_name` is joined to the folder of the file. If only the working folder has
    that image, as with what `predict` wrote, it stays as it is.
    """
    for scene in _read_scenes(path):
        beside = Path(path).parent / scene.file_name
        if os.path.exists(beside) or not os.path.exists(scene.file_name):
            scene.graph.file_name = str(beside)
        yield scene.place, scene.graph


def write_graphs(path: PathLike, graphs: Iterable[SceneGraph]) -> None:
    # A file name that is not Unicode has lone surrogates; escaped, they are still valid JSON.
    with (
        atomic_path(path) as partial,
        open(partial, "w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        for graph in graphs:
            file.write(json.dumps(graph.to_dict(), ensure_ascii=False) + "\n")


def _read_scenes(path: PathLike) -> Iterator[Scene]:
    # Files that were joined end to end have a BOM in the middle.
    lines = enumerate((line.lstrip("\ufeff") for line in read_lines(path)), start=1)
    records = ((number, line) for number, line in lines if line.strip())
    for image_id, (number, line) in enumerate(records):
        place = f"{path}, line {number}"
        with located(place):
            if line.strip() in ("{", "[") or line.startswith("[{"):
                raise InputError("each record must be a JSON object on one line of its own")
            graph = SceneGraph.from_dict(parse_json(line))
            if graph.file_name is None:
                raise InputError("the record has no 'file_name'")
        yield Scene(place, image_id, graph)


def _recognizes(file: Candidate) -> bool:
    is_misnamed = file.has_key(1, "file_name") and file.has_key(1, "objects")
    return is_misnamed or file.suffix in (".jsonl", ".ndjson")


def _read(reading: Reading) -> Iterator[Scene]:
    return _read_scenes(reading.path)


FORMAT = Format("JSONL", _recognizes, _read, image_folders=(".",))
