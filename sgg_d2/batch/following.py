"""Follows the objects through each video of a run, also when the run is resumed within one."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from detectron2.structures import Instances

from sgg_d2.api.given import GivenObjects
from sgg_d2.api.pipeline import Contents, Picture
from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.api.selection import Selection
from sgg_d2.api.tracking import ObjectId, checked_ids
from sgg_d2.api.video_memory import VideoMemory
from sgg_d2.batch.inputs import Request
from sgg_d2.batch.reading import Origin
from sgg_d2.data.videos import VideoPlayer
from sgg_d2.errors import InputError, located
from sgg_d2.structures import GraphObject, SceneGraph

logger = logging.getLogger(__name__)

_UNTRACKED = -1  # The "track_id" that trackers give to a box without one.


class VideoFollower:
    """Makes the graphs of a run's frames, which come in order. Each video has a memory of its own.

    The arguments are those of `VideoMemory`.
    """

    def __init__(
        self, predictor: SceneGraphPredictor, selection: Selection, smoothing: int
    ) -> None:
        self._predictor = predictor
        self._new_memory = partial(VideoMemory, predictor, selection, smoothing)
        self._video: object = None
        self._unfollowed: set[object] = {None}  # As `_video_of` gives them.
        self._memory = self._new_memory()

    def graph(
        self, picture: Picture, make_graph: Callable[[Any, GivenObjects | None], SceneGraph]
    ) -> SceneGraph:
        """Returns `make_graph` of a picture's output and objects, which for a frame are steady."""
        origin: Origin = picture.about
        video = _video_of(origin)
        # A subclass's `infer` may give anything, and then only its `make_graph` can read that.
        if video in self._unfollowed or not isinstance(picture.output, Instances):
            return make_graph(picture.output, picture.given)
        if video != self._video:
            self._video, self._memory = video, self._new_memory()
        ids, frame = self._given_ids(origin.request), origin.frame or 0
        return self._memory.next_graph(picture.output, picture.given, frame, ids, make_graph)

    def check(self, requests: Iterable[Request], is_strict: bool) -> None:
        """Finds the videos whose given records cannot be followed, and treats those as images.

        Args:
            is_strict: refuse such a video, and not only warn of it.
        """
        frames = (x for x in requests if x.is_video and not x.is_whole_video)
        for path, of_video in groupby(frames, lambda request: request.path):
            try:
                self._check_video(of_video)
            except InputError as error:
                if is_strict:
                    raise
                logger.warning("%s. So %s gets no ids, smoothing or events.", error, path)
                self._unfollowed.add(path)

    def _check_video(self, frames: Iterable[Request]) -> None:
        last: set[ObjectId | None] = set()
        is_steady = []  # For each step between two frames with given ids.
        for request in frames:
            with located(request.place):
                ids = set(self._given_ids(request)) - {None}
                if request.given and _has_own_events(request.given):
                    raise InputError("has 'events' of its own, which would be replaced")
            if ids and last:
                is_steady.append(bool(ids & last))
            last = ids
        if is_steady and not any(is_steady):
            logger.warning(
                "%s: no given id is in the next frame too, so every object counts as new. Without "
                "an 'id', objects are followed by their 'track_id' or by overlap.",
                request.path,
            )

    def _given_ids(self, request: Request) -> list[ObjectId | None]:
        """Returns the checked "id", or else "track_id", of each given box of a frame."""
        if request.given is None:
            return []
        drops = self._predictor.given.labels.drops
        return checked_ids([_id_of(x) for x in request.given.objects if not drops(x.label)])


def with_repeats(
    pictures: Iterable[Picture],
    requests: Sequence[Request],
    objects_of: Callable[[Request], GivenObjects | None],
) -> Iterator[Picture]:
    """Puts the frames that an earlier run has done before the first new frame of their video.

    They pass through the model again, which brings the memory to where that run left it. A video
    that was finished has no new frame, so none of it is repeated.
    """
    video, player = None, VideoPlayer()
    done: list[tuple[int, int]] = []  # The position of each one's request, and its frame.

    def again(number: int, frame: int) -> Picture:
        request = requests[number]
        rgb = player.read(request.path, frame) if request.path.exists() else None
        contents: Contents = rgb, objects_of(request)
        origin = Origin(request, (number, frame), frame, is_repeat=True)
        return Picture(request.place, lambda: contents, about=origin, rgb=rgb)

    for picture in pictures:
        origin: Origin = picture.about
        if _video_of(origin) != video:
            video, done = _video_of(origin), []
        if video is not None and origin.earlier_line is not None:
            done.append((origin.position[0], origin.frame or 0))
        elif done and not picture.unreadable:
            message = "%s: going through %d finished frames again, to take up their ids and scores."
            logger.info(message, origin.request.path, len(done))
            yield from (again(number, frame) for number, frame in done)
            done = []
        yield picture


def _video_of(origin: Origin) -> object:
    """Returns what all frames of one video share, or None for an image."""
    request = origin.request
    if not request.is_video:
        return None
    return origin.position[0] if request.is_whole_video else request.path


def _has_own_events(record: SceneGraph) -> bool:
    """Says whether a record has "events" other than an earlier run's, which may be replaced."""
    events = (record.extras or {}).get("events", [])
    is_list = isinstance(events, list)
    return not (is_list and all(isinstance(x, dict) and "subject_id" in x for x in events))


def _id_of(item: GraphObject) -> Any:
    track_id = (item.extras or {}).get("track_id")
    return track_id if item.id is None and track_id != _UNTRACKED else item.id
