"""Reads a finished run's graphs back, for its exports and its gallery."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from sgg_d2.api.inputs import Request
from sgg_d2.api.journal import EarlierLines
from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import parse_json


def finished_graphs(path: Path) -> Iterator[SceneGraph]:
    with open(path, encoding="utf-8") as file:
        yield from (SceneGraph.from_dict(parse_json(line)) for line in file)


def with_pixels(
    graphs: Iterator[SceneGraph], requests: Sequence[Request], frame_step: int, lines: EarlierLines
) -> Iterator[tuple[np.ndarray, SceneGraph]]:
    """`graphs` are in the order of `requests`, less those that failed."""
    graph = next(graphs, None)
    for request in requests:
        path = os.path.realpath(request.path)
        if graph is None or lines.key(graph.file_name, None) != (path, None):
            continue
        with suppress(InputError):  # Reported when it was first read.
            for frame, rgb in request.read(frame_step):
                if graph and lines.key(graph.file_name, graph.frame) == (path, frame):
                    yield rgb, graph
                    graph = next(graphs, None)
