"""Turns a run's requests into the pictures that this rank has to do, ready to be read ahead."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from detectron2.utils import comm

from sgg_d2.api.given import GivenObjects
from sgg_d2.api.pipeline import Contents, Picture, pixels_in_file
from sgg_d2.batch.inputs import Request
from sgg_d2.batch.output_folder import EarlierLines, Position
from sgg_d2.data.videos import VideoPlayer
from sgg_d2.errors import InputError
from sgg_d2.utils.streams import prefetched

_FRAMES_AHEAD = 8


@dataclass(frozen=True)
class Origin:
    """Where a picture of a run is from. It travels as the picture's `about`.

    Attributes:
        earlier_line: its line in graphs.jsonl, if an earlier run has done it.
        needs_file: whether its graph could not be made without its file.
        is_repeat: whether it is a finished frame, which passes again only to be remembered.
    """

    request: Request
    position: Position
    frame: int | None
    earlier_line: int | None = None
    needs_file: bool = True
    is_repeat: bool = False


class RankPictures:
    """Yields this rank's share of a run. Ranks take turns with files, and with a video's frames.

    Images are decoded by whichever thread reads them. A video can only be decoded in order, so it
    has a thread of its own, which `close` stops.

    Args:
        requests: the images and videos.
        earlier: the lines of the pictures that need not be done again.
        frame_step: see `RunSettings`.
        objects_of: gives a request's objects as the model takes them.
        needs_image: says whether the graph of a request and its objects depends on pixels.
        is_shown: whether the pixels are needed anyway, as for drawing.
        keeps_videos_whole: give all frames of a video to one rank, which can then follow objects.
    """

    def __init__(
        self,
        requests: Sequence[Request],
        earlier: EarlierLines,
        frame_step: int,
        objects_of: Callable[[Request], GivenObjects | None],
        needs_image: Callable[[Request, GivenObjects | None], bool],
        is_shown: bool,
        keeps_videos_whole: bool = False,
    ) -> None:
        self._keeps_videos_whole = keeps_videos_whole
        self._requests, self._earlier, self._frame_step = requests, earlier, frame_step
        self._objects_of, self._needs_image, self._is_shown = objects_of, needs_image, is_shown
        self._player, self._playing = VideoPlayer(), ThreadPoolExecutor(1, "sgg_d2")

    def __iter__(self) -> Iterator[Picture]:
        turns: dict[str, int] = {}  # One rank does all records of a file, which keeps their order.
        for number, request in enumerate(self._requests):
            turn = turns.setdefault(str(request.path), len(turns))
            if self._keeps_videos_whole and not _is_our_turn(turn):
                continue
            if request.is_whole_video:
                yield from self._frames(request, number, turn)
            elif _is_our_turn(turn):
                yield self._single(request, (number, 0))

    def close(self) -> None:
        """Ends the decoding of videos, even far from the next frame that is wanted."""
        self._player.stop()
        self._playing.shutdown(wait=False, cancel_futures=True)

    def _single(self, request: Request, position: Position) -> Picture:
        """Gives the picture of an image, or of the one frame that has given boxes."""
        if (line := self._earlier.take(str(request.path), request.frame)) is not None:
            return Picture(request.place, about=Origin(request, position, request.frame, line))
        given = self._objects_of(request)
        needs_pixels = self._needs_image(request, given)
        needs_file = needs_pixels or request.path.exists()
        origin = Origin(request, position, request.frame, needs_file=needs_file)
        if not (needs_file or self._is_shown):
            return Picture(request.place, lambda: (None, given), about=origin)
        if given and not (self._is_shown or request.is_video or needs_pixels):
            return Picture(request.place, partial(_measured, request, given), about=origin)

        def read() -> Contents:
            ((_, rgb),) = request.read(self._frame_step, self._player)
            return rgb, given

        if not request.is_video:
            return Picture(request.place, read, pixels_in_file(request.path), origin)
        height, width = (given and given.image_size) or (0, 0)
        return Picture(request.place, self._playing.submit(read).result, height * width, origin)

    def _frames(self, request: Request, number: int, turn: int) -> Iterator[Picture]:
        """Yields the frames of a whole video, and last one that is unreadable if the video is."""
        given = self._objects_of(request)
        frames = prefetched(request.read(self._frame_step, self._player), _FRAMES_AHEAD)
        try:
            with closing(frames):
                for step, (frame, rgb) in enumerate(frames):
                    if self._keeps_videos_whole or _is_our_turn(turn + step):
                        line = self._earlier.take(str(request.path), frame)
                        origin = Origin(request, (number, frame or 0), frame, line)
                        read = partial(_contents, rgb, given) if line is None else None
                        yield Picture(request.place, read, rgb.size // 3, origin)
        except InputError as error:
            if _is_our_turn(turn):
                origin = Origin(request, (number, 0), None)
                yield Picture(request.place, about=origin, unreadable=error)


def _contents(rgb: np.ndarray, given: GivenObjects | None) -> Contents:
    return rgb, given


def _measured(request: Request, given: GivenObjects) -> Contents:
    """Does without the pixels, but takes the image's size from its file's header."""
    return None, replace(given, image_size=request.read_size())


def _is_our_turn(turn: int) -> bool:
    return turn % comm.get_world_size() == comm.get_rank()
