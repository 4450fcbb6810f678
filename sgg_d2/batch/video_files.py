"""Writes what a run makes of its videos beside their graphs: annotated videos and events.csv."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from sgg_d2.batch.output_folder import EVENTS
from sgg_d2.data.videos import read_frame_rate, read_frames, writing_video
from sgg_d2.export.writers import escape_formula, open_export
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.progress import progress
from sgg_d2.visualization.video import draw_frame

_RELATION_COLUMNS = ("subject_id", "predicate", "object_id")
_EVENT_COLUMNS = ("event", "subject", "subject_id", "predicate", "object", "object_id", "since")


def write_annotated_video(
    video: Path, graphs: Iterator[SceneGraph], target: Path, frame_step: int
) -> None:
    """Writes every frame of a video with its graph, at the video's speed and without sound.

    Args:
        graphs: those of some frames, in order.
        frame_step: a graph is shown for so many frames, unless the next one comes sooner.
    """
    shown, upcoming = SceneGraph(), next(graphs, None)
    with writing_video(target, read_frame_rate(video)) as write:
        frames = progress(read_frames(video, step=1), f"Writing {target.name}", unit="frame")
        for number, rgb in frames:
            if number >= (shown.frame or 0) + frame_step:
                shown = SceneGraph()
            while upcoming and (upcoming.frame or 0) <= number:
                shown, upcoming = upcoming, next(graphs, None)
            write(draw_frame(rgb, shown))


def write_events(graphs: Iterable[SceneGraph], folder: Path) -> None:
    """Writes events.csv, with a row for each of the "events" of the graphs of videos.

    A relation that still holds in the last graph of its video gets a last row, with the event
    "open". So each "begin" has exactly one "end" or "open", whose "since" is its frame.
    """
    with open_export(folder, EVENTS) as file:
        csv.writer(file).writerow(("file_name", "frame", *_EVENT_COLUMNS))
        # Quoted, a name stays in its cell where semicolons or tabs separate cells too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        for graph, event in _events(iter(graphs)):
            row = graph.file_name, graph.frame, *map(event.get, _EVENT_COLUMNS)
            writer.writerow(map(escape_formula, row))


def _events(graphs: Iterator[SceneGraph]) -> Iterator[tuple[SceneGraph, dict[str, Any]]]:
    holding: dict[tuple[Any, ...], dict[str, Any]] = {}
    graph = next(graphs, None)
    while graph:
        for event in (graph.extras or {}).get("events", ()):
            relation = tuple(map(event.get, _RELATION_COLUMNS))
            if event["event"] == "begin":
                holding[relation] = event
            else:
                holding.pop(relation, None)
            yield graph, event
        after = next(graphs, None)
        if (
            not after
            or after.file_name != graph.file_name
            or (after.frame or 0) < (graph.frame or 0)
        ):
            yield from ((graph, event | {"event": "open"}) for event in holding.values())
            holding = {}
        graph = after
