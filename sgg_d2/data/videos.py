"""Frames of video files."""

import logging
import os
from collections.abc import Iterator
from itertools import count

import numpy as np

from sgg_d2.errors import InputError, located
from sgg_d2.limits import MAX_PIXELS, check_limit
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.imports import explain_missing_dependency

logger = logging.getLogger(__name__)

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg"}


def read_frames(path: PathLike, step: int) -> Iterator[tuple[int, np.ndarray]]:
    """The number and the upright (H, W, 3) RGB pixels of frames 0, `step`, 2 * `step` and so on."""
    with explain_missing_dependency():
        import cv2

    # As an absolute path, no file's name can be taken for a URL.
    video = cv2.VideoCapture(os.path.abspath(path))
    try:
        with located(path):
            size = video.get(cv2.CAP_PROP_FRAME_WIDTH) * video.get(cv2.CAP_PROP_FRAME_HEIGHT)
            check_limit(int(size), MAX_PIXELS, "pixels")
        for number in count():
            if not video.grab():
                break
            if number % step == 0:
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
