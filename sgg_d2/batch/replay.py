"""Reads the finished graphs of a run back, with their pictures, for its gallery and videos."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import numpy as np

from sgg_d2.batch.inputs import Request
from sgg_d2.batch.output_folder import EarlierLines
from sgg_d2.batch.video_files import write_annotated_video
from sgg_d2.data.videos import VideoPlayer
from sgg_d2.errors import InputError, abridged
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import parse_json

logger = logging.getLogger(__name__)


def finished_graphs(path: Path) -> Iterator[SceneGraph]:
    """Reads back the graphs that a run has written, one at a time."""
    with open(path, encoding="utf-8") as file:
        yield from (SceneGraph.from_dict(parse_json(line)) for line in file)


def with_pixels(
    graphs: Iterator[SceneGraph], requests: Sequence[Request], frame_step: int, lines: EarlierLines
) -> Iterator[tuple[np.ndarray, SceneGraph]]:
    """Reads the pictures of finished graphs again, and yields each RGB array with its graph.

    Args:
        graphs: in the order of `requests`, without the pictures that could not be read.
        frame_step: see `RunSettings`.
        lines: says whether two paths name the same picture.
    """
    return ((rgb, graph) for _, rgb, graph in read_again(graphs, requests, frame_step, lines))


def read_again(
    graphs: Iterator[SceneGraph], requests: Sequence[Request], frame_step: int, lines: EarlierLines
) -> Iterator[tuple[int, np.ndarray, SceneGraph]]:
    """Does `with_pixels`, and puts the position of its request before each picture."""
    graph, player, lost = next(graphs, None), VideoPlayer(), []
    for number, request in enumerate(requests):
        if graph is None:
            break
        path = os.path.realpath(request.path)
        if lines.key(graph.file_name, None) != (path, None):
            continue
        with suppress(InputError):  # Reported when it was first read, or below.
            for frame, rgb in request.read(frame_step, player):
                if lines.key(graph.file_name, graph.frame) == (path, frame):
                    yield number, rgb, graph
                    if (graph := next(graphs, None)) is None:
                        break
            continue
        # A model that reads no pixels has made a graph even so.
        if graph and lines.key(graph.file_name, graph.frame) == (path, request.frame):
            lost.append(graph.file_name)
            graph = next(graphs, None)
    if lost:
        logger.warning("The gallery lacks what cannot be read: %s", abridged(lost, 3))


def save_videos(
    graphs_file: Path,
    requests: Sequence[Request],
    frame_step: int,
    lines: EarlierLines,
    file_for: Callable[[int], Path],
) -> None:
    """Plays each video again, and writes it with its finished graphs.

    Args:
        requests, frame_step, lines: as for `with_pixels`.
        file_for: gives the file to write for the request at a position.
    """
    numbers = {os.path.realpath(x.path): n for n, x in enumerate(requests) if x.is_video}
    graphs = finished_graphs(graphs_file)
    for path, of_video in groupby(graphs, lambda graph: lines.key(graph.file_name, None)[0]):
        if (number := numbers.pop(path, None)) is not None:
            target = file_for(number)
            try:
                write_annotated_video(Path(path), of_video, target, frame_step)
            except InputError as error:
                logger.error("%s, so %s is not written", error, target)
