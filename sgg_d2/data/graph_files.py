"""Reads finished graphs back, exactly as they were written. No image is looked for."""

from collections.abc import Iterator
from pathlib import Path

from sgg_d2.data.formats.jsonl import read_records
from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import PathLike


def read_graphs(path: PathLike) -> Iterator[SceneGraph]:
    """Yields the graphs of a JSONL file one at a time, with the user's own keys in their `extras`.

    Args:
        path: a file, a pipe, or the output folder of `sgg-d2 predict`.

    Raises:
        InputError: at once if there is no such file, and for a wrong record when it is reached.
    """
    return (graph for _, graph in placed_graphs(graphs_file(path)))


def graphs_file(path: PathLike) -> Path:
    """Returns the file that a path means, which for a folder is its graphs.jsonl."""
    file = Path(path, "graphs.jsonl") if Path(path).is_dir() else Path(path)
    if not file.exists():
        raise InputError(f"{file}: there is no such file")
    return file


def placed_graphs(*files: Path) -> Iterator[tuple[str, SceneGraph]]:
    """Yields each graph of the files after its place, such as "graphs.jsonl, line 3"."""
    for file in files:
        for place, record in read_records(file):
            with located(place):
                graph = SceneGraph.from_dict(record)
            yield place, graph
