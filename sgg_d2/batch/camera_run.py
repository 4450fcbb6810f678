"""Predicts on a live camera, into a folder, until it is told to stop."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from sgg_d2.api.base import as_rgb
from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.api.video_memory import VideoMemory
from sgg_d2.batch.output_folder import GRAPHS, Journal, OutputFolder, result_files
from sgg_d2.batch.replay import finished_graphs
from sgg_d2.batch.settings import RunSettings
from sgg_d2.batch.video_files import write_events
from sgg_d2.data.camera import Camera
from sgg_d2.data.videos import writing_video
from sgg_d2.errors import InputError, located
from sgg_d2.export import EXPORTS
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.ownership import Inputs
from sgg_d2.utils.progress import progress
from sgg_d2.utils.signals import StopRequest
from sgg_d2.visualization.video import draw_frame

logger = logging.getLogger(__name__)

_FRAMES_A_SECOND = 15  # Of the annotated video. Each one takes time from the model.


class CameraRun:
    """Writes the graph of the camera's newest frame to graphs.jsonl, again and again.

    Frames that come while the model works are passed over, so a graph's `frame` may leap. Its
    "timestamp" is in seconds since 1970. Of `settings`, those about pictures have no meaning here.

    Args:
        predictor: a model that finds its own boxes.
        source: see `Camera`.
        folder: where everything is written.

    Attributes:
        num_graphs: how many graphs have been written.
    """

    def __init__(
        self,
        predictor: SceneGraphPredictor,
        source: int | PathLike,
        folder: Path,
        settings: RunSettings,
    ) -> None:
        self._predictor, self._source, self._settings = predictor, source, settings
        self._name = f"camera {source}"
        with located(self._name):
            predictor.check_given(None, None)
        self._folder = OutputFolder(folder)
        self.graphs_file = self._folder.path / GRAPHS
        self.num_graphs = 0

    def run(self, limit: int | None = None, inputs: Inputs = ()) -> None:
        """Goes on for `limit` graphs, or until Ctrl-C or SIGTERM, and leaves every file whole.

        Args:
            inputs: the files that the run must not replace.

        Raises:
            InputError: if the camera fails. What it gave until then is kept.
        """
        settings, failure = self._settings, None
        files = result_files(False, settings.exports, events=settings.save_events)
        with closing(Camera(self._source)) as camera, self._folder.held(files, inputs):
            with ExitStack() as video:
                try:
                    self._write(islice(self._graphs(camera), limit), video)
                except InputError as error:
                    failure = error
                camera.close()
            if self.num_graphs:
                self._export()
        if failure:
            raise failure

    def _graphs(self, camera: Camera) -> Iterator[tuple[np.ndarray, SceneGraph, float]]:
        """Yields fresh RGB frames, each with its graph and its timestamp."""
        predictor, selection = self._predictor, self._settings.selection
        make_graph = partial(predictor.to_graph, selection=selection)
        smoothing = self._settings.smoothing
        memory = None if smoothing is None else VideoMemory(predictor, selection, smoothing)
        for shot in camera.fresh_frames(self._settings.frame_step):
            rgb = as_rgb(shot.bgr, exif=False)
            output = predictor.run(rgb, None)
            if memory:
                graph = memory.next_graph(output, None, shot.number, [], make_graph)
            else:
                graph = make_graph(output, None)
            extras = {"timestamp": shot.timestamp, **(graph.extras or {})}
            graph = replace(graph, file_name=self._name, frame=shot.number, extras=extras)
            yield rgb, graph, shot.timestamp

    def _write(
        self, frames: Iterator[tuple[np.ndarray, SceneGraph, float]], video: ExitStack
    ) -> None:
        """Writes the frames' graphs. The annotated video, if any, is whole once `video` closes."""
        journal, recorder = Journal([self.graphs_file], resume=False, base=Path.cwd()), None
        logger.info("Reading %s. Ctrl-C ends the run.", self._name)
        stop = StopRequest()
        with suppress(KeyboardInterrupt), stop.deferred():
            for rgb, graph, timestamp in progress(frames, "Predicting", unit="frame"):
                if not self.num_graphs:  # Only now is an earlier run cleared away.
                    self._folder.begin({"camera": self._name, "frame_step": None})
                    if self._settings.save_video:
                        file = self._folder.video_file("camera")
                        write = video.enter_context(writing_video(file, _FRAMES_A_SECOND))
                        recorder = _Recorder(write, timestamp)
                journal.append((0, 0), [graph.to_dict()])  # Lines come in order, and need no place.
                self.num_graphs += 1
                if recorder:
                    recorder.show(rgb, graph, timestamp)
                if stop.number:
                    break

    def _export(self) -> None:
        for name in self._settings.exports:
            EXPORTS[name](finished_graphs(self.graphs_file), self._folder.path)
        if self._settings.save_events:
            write_events(finished_graphs(self.graphs_file), self._folder.path)


class _Recorder:
    """Makes a video that keeps time from frames that come unevenly, by repeating or dropping some.

    Args:
        write: adds an RGB frame to the video.
        start: the timestamp of the first frame.
    """

    def __init__(self, write: Callable[[np.ndarray], None], start: float) -> None:
        self._write, self._start = write, start
        self._num_written = 0
        self._last = np.empty(0)

    def show(self, rgb: np.ndarray, graph: SceneGraph, timestamp: float) -> None:
        """Shows a frame with its graph from this time on."""
        due = int((timestamp - self._start) * _FRAMES_A_SECOND)
        if due < self._num_written:
            return
        for _ in range(due - self._num_written):
            self._write(self._last)
        self._last, self._num_written = draw_frame(rgb, graph), due + 1
        self._write(self._last)
