"""Reads a live camera, and always hands out its newest frame."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.imports import explain_missing_dependency

# A camera that hangs must not keep the program from ending.
_SECONDS_TO_CLOSE = 2


@dataclass(frozen=True, eq=False)
class Shot:
    """One frame of a camera.

    Attributes:
        number: counts all of the camera's frames from 0, also those that were passed over.
        bgr: its (H, W, 3) pixels.
        timestamp: when it arrived, in seconds since 1970.
    """

    number: int
    bgr: np.ndarray
    timestamp: float


class Camera:
    """An open camera. A thread takes every frame from it, so that none waits in its buffer.

    Args:
        source: the camera's number, or its device file. A video file stands in for a camera: it is
            played at its own speed.

    Attributes:
        is_recording: whether the source is a video file, whose end is no failure.
    """

    def __init__(self, source: int | PathLike) -> None:
        with explain_missing_dependency():
            import cv2

        self._name = f"camera {source}"
        if not (isinstance(source, int) or os.path.exists(source)):
            raise InputError(f"{self._name}: is neither a number nor a file")
        # As an absolute path, no file's name can be taken for a URL.
        device = source if isinstance(source, int) else os.path.abspath(source)
        self._capture = cv2.VideoCapture(device)
        if not self._capture.isOpened():
            raise InputError(
                f"{self._name}: cannot be opened; is it connected, and free of other programs?"
            )
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.is_recording = isinstance(device, str) and os.path.isfile(device)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self._interval = 1 / rate if self.is_recording and rate > 0 else 0
        self._newest: Shot | None = None
        self._has_ended = False
        self._news, self._closing = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._take_frames, name="sgg_d2", daemon=True)
        self._thread.start()

    def fresh_frames(self, step: int = 1) -> Iterator[Shot]:
        """Yields the newest frame whenever one is asked for, at least `step` after the last.

        Raises:
            InputError: if the camera gives no frame, or stops giving them.
        """
        least = 0
        while shot := self._wait_for(least):
            yield shot
            least = shot.number + step
        if least == 0 or not self.is_recording:
            raise InputError(f"{self._name}: gives no {'more ' * bool(least)}frames")

    def close(self) -> None:
        """Frees the camera for other programs."""
        self._closing.set()
        self._thread.join(_SECONDS_TO_CLOSE)

    def _wait_for(self, least: int) -> Shot | None:
        """Returns the newest frame once its number is at least this, or None if none will be."""
        with self._news:
            while not (self._newest and self._newest.number >= least):
                if self._has_ended:
                    return None
                self._news.wait()
            return self._newest

    def _take_frames(self) -> None:
        start = time.monotonic()
        try:
            for number in count():
                if self._closing.wait(start + number * self._interval - time.monotonic()):
                    break
                is_whole, bgr = self._capture.read()
                if not is_whole:
                    break
                with self._news:
                    self._newest = Shot(number, bgr, round(time.time(), 3))
                    self._news.notify()
        finally:
            self._capture.release()
            with self._news:
                self._has_ended = True
                self._news.notify()
