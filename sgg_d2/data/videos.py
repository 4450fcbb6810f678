"""Reads the frames of videos, upright, and writes videos. A bad file raises an `InputError`."""

import logging
import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from sgg_d2.errors import MAX_PIXELS, InputError, check_limit, located
from sgg_d2.utils.files import PathLike, atomic_path
from sgg_d2.utils.imports import explain_missing_dependency

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"),
    *(".mts", ".m2ts", ".3gp", ".wmv", ".flv", ".ogv"),
}


def is_video(path: PathLike) -> bool:
    """Says, by its suffix, whether a file is a video."""
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES


def read_video_size(path: PathLike) -> tuple[int, int]:
    """Returns the width and height of a video's frames."""
    try:
        return _video_size(os.fspath(path), os.stat(path).st_mtime_ns)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


@lru_cache(maxsize=16)
def _video_size(path: str, version: int) -> tuple[int, int]:
    """Decodes a video's first frame, once for all of its records."""
    with closing(_frames(path, lambda number: True)) as frames:
        height, width, _ = next(frames)[1].shape
    return width, height


def read_frame_rate(path: PathLike) -> float:
    """Returns a video's frames a second, on average, or 30 if it does not say."""
    with explain_missing_dependency():
        import cv2

    rate = cv2.VideoCapture(os.path.abspath(path)).get(cv2.CAP_PROP_FPS)
    return rate if rate > 0 else 30


def read_frames(path: PathLike, step: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the number and upright (H, W, 3) RGB pixels of every `step`-th frame of a video."""
    return VideoPlayer().read_every(path, step)


class VideoPlayer:
    """Reads frames of videos by their numbers, which is quick as long as those rise.

    It plays the video up to each frame, since seeking lands beside the frame in many formats.
    That can take long, so another thread may `stop` it.
    """

    def __init__(self) -> None:
        self._path: PathLike | None = None
        self._frames: Iterator[tuple[int, np.ndarray]] = iter(())
        self._wanted = 0
        self._is_stopped = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return VideoPlayer, ()  # An open video cannot go to another process.

    def read(self, path: PathLike, frame: int) -> np.ndarray:
        """Returns the upright (H, W, 3) RGB pixels of the frame with this number, from 0."""
        if path != self._path or frame <= self._wanted:
            self._frames = self._play(path, lambda number: number == self._wanted)
        self._path, self._wanted = None, frame  # After a failure, it starts again.
        for _, rgb in self._frames:
            self._path = path
            return rgb
        raise InputError(f"{path}: has no frame {frame}; frames are counted from 0")

    def read_every(self, path: PathLike, step: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the number and the pixels of every `step`-th frame."""
        return self._play(path, lambda number: number % step == 0)

    def stop(self) -> None:
        """Makes all reading, now or later, raise a `CancelledError` at its next frame."""
        self._is_stopped = True

    def _play(
        self, path: PathLike, is_wanted: Callable[[int], bool]
    ) -> Iterator[tuple[int, np.ndarray]]:
        def unless_stopped(number: int) -> bool:
            if self._is_stopped:
                raise CancelledError
            return is_wanted(number)

        return _frames(path, unless_stopped)


def _frames(
    path: PathLike, is_wanted: Callable[[int], bool]
) -> Generator[tuple[int, np.ndarray], None, None]:
    with explain_missing_dependency():
        import cv2

    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file")
    # As an absolute path, no file's name can be taken for a URL.
    video = cv2.VideoCapture(os.path.abspath(path))
    try:
        video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # OpenCV 4.11 has it off.
        with located(path):
            size = video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT)
            check_limit(int(size), MAX_PIXELS, "pixels")
        for number in count():
            if not video.grab():
                break
            if is_wanted(number):
                is_whole, bgr = video.retrieve()
                if not is_whole:
                    raise InputError(f"{path}: frame {number} cannot be decoded")
                yield number, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        if number == 0:
            raise InputError(f"{path}: is not a video that can be read")
        # Many containers only estimate their length.
        if number < 0.9 * (stated := video.get(cv2.CAP_PROP_FRAME_COUNT)) - 1:
            logger.warning(
                "%s: ends after %d of its %d frames; is it cut short?", path, number, stated
            )
    finally:
        video.release()


@contextmanager
def writing_video(path: PathLike, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that adds an (H, W, 3) RGB frame to an MP4 file. All have one size.

    The file appears only if the block succeeds.

    Args:
        rate: its frames a second.
    """
    with explain_missing_dependency():
        import cv2

    writer, num_frames = cv2.VideoWriter(), 0

    def write(rgb: np.ndarray) -> None:
        nonlocal num_frames
        height, width = (side - side % 2 for side in rgb.shape[:2])  # H.264 needs even sides.
        if not num_frames:
            _open_for_writing(writer, str(partial), rate, (width, height))
        writer.write(cv2.cvtColor(rgb[:height, :width], cv2.COLOR_RGB2BGR))
        num_frames += 1

    with atomic_path(path) as partial:
        try:
            yield write
        finally:
            writer.release()
        # OpenCV says nothing when a write fails.
        if cv2.VideoCapture(str(partial)).get(cv2.CAP_PROP_FRAME_COUNT) != num_frames:
            raise OSError(f"{path}: could not be written; is the disk full?")


def _open_for_writing(writer: Any, path: str, rate: float, size: tuple[int, int]) -> None:
    import cv2

    if not writer.open(path, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"avc1"), rate, size):
        logger.warning(
            "This OpenCV cannot write H.264, as pip's cannot on Linux. The video is MPEG-4, "
            "which players such as VLC show, and browsers do not."
        )
        writer.open(path, cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
