"""`GraphStream`: from the frames of a video or a camera to graphs that follow one another."""

import logging
import os
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sgg_d2.api.base import with_source
from sgg_d2.api.detector_results import ClassNames
from sgg_d2.api.given import GivenObjects
from sgg_d2.api.many import is_one_image
from sgg_d2.api.smoothing import SMOOTHING
from sgg_d2.api.tracking import ObjectId, checked_ids
from sgg_d2.api.video_memory import Event, VideoMemory
from sgg_d2.data.camera import Camera
from sgg_d2.data.videos import is_video, read_frames
from sgg_d2.errors import InputError, located
from sgg_d2.structures import SceneGraph
from sgg_d2.structures.scene_graph import RECORD_KEYS
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike

if TYPE_CHECKING:
    from sgg_d2.api.predictor import SceneGraphPredictor

logger = logging.getLogger(__name__)

Frames = Iterable[Any] | PathLike | int

_OBJECT_KEYS = ("boxes", "labels", "scores", "pairs")
_FRAME_KEYS = ("image", *_OBJECT_KEYS, "ids", "frame")
# Other names for those, beside their misspellings.
_OTHER_NAMES = {
    "image": "img picture pixels rgb bgr",
    "boxes": "box bbox bboxes xyxy detections objects",
    "labels": "classes class_ids class_id cls names categories",
    "scores": "confidence confidences conf confs probabilities",
    "ids": "track_id track_ids tracker_id tracker_ids object_ids",
}


class GraphStream:
    """Gives the graphs of one video, frame by frame. `SceneGraphPredictor.open_stream` makes one.

    Objects keep their `id`, the relations' scores are smoothed, and a graph's `extras["events"]`
    lists the relations that the last graph had and this one lacks, and then the new ones:

        {"event": "end", "subject": "cup", "subject_id": 3, "predicate": "on",
         "object": "table", "object_id": 1, "since": 12}

    "event" is "begin" or "end", and "since" is the frame at which the relation began. A stream is
    for one thread, but several streams may share a predictor.

    Example:
        stream = predictor.open_stream(top_k=10)
        camera.on_frame(lambda image: print(stream.update(image).extras["events"]))

    Args:
        smoothing: a score is held until this many frames in a row have left it, and then becomes
            their mean. Frames 30 or more back do not count. With 0, scores are a single call's.
        exif, class_names, options: a call's other keywords, such as `top_k`, for all frames.
    """

    def __init__(
        self,
        predictor: "SceneGraphPredictor",
        *,
        smoothing: int = SMOOTHING,
        exif: bool = True,
        class_names: ClassNames | None = None,
        **options: Any,
    ) -> None:
        if misplaced := [key for key in options if key in _FRAME_KEYS]:
            raise InputError(f"{misplaced[0]!r} belongs in the dictionary of each frame")
        self._predictor, self._exif, self._class_names = predictor, exif, class_names
        self._options = options
        self._memory = VideoMemory(predictor, predictor._settle(False, **options)[0], smoothing)
        self._next_number = 0
        self._checked_keys: set[Any] = set()

    def update(self, frame: Any = None, **keys: Any) -> SceneGraph:
        """Returns the next frame's graph. A frame that is refused leaves the stream as it was.

        Args:
            frame: an image, or a dictionary with some of these keys:
                image, boxes, labels, scores, pairs: as in a predictor's call.
                ids: a text or a number for each box. Objects with None, or without `ids`, are
                    matched to those of earlier frames by overlap and label.
                frame: its number, if frames were left out. Numbers must rise.
                Any other key goes into the graph's `extras`.
            keys: more keys of that dictionary, as in `update(image, boxes=..., labels=...)`.
        """
        keys = {**frame, **keys} if isinstance(frame, Mapping) else {"image": frame, **keys}
        number = self._next_number
        if keys.get("frame") is not None:
            number = checks.as_integer(keys["frame"], "'frame'", minimum=number)
        extras = self._users_keys(keys)
        with located(f"frame {number}"):
            graph = self._graph(keys, number)
        self._next_number = number + 1
        return replace(graph, extras=extras | dict(graph.extras or {}))

    def finish(self) -> list[Event]:
        """Returns an "end" event for each relation that still holds, for when the video is over."""
        return self._memory.end_events()

    def graphs(self, frames: Frames) -> Generator[SceneGraph, None, None]:
        """Yields `update` of each frame, which it takes only when the graph is asked for.

        Args:
            frames: any iterable of frames, the path of a video, or the number of a camera.
        """
        if isinstance(frames, str | os.PathLike) and is_video(frames):
            return self._graphs_of_video(os.fspath(frames))
        if type(frames) is int:
            return self._graphs_of_camera(frames)
        is_one_frame = is_one_image(frames) or isinstance(frames, Mapping)
        if is_one_frame or not isinstance(frames, Iterable):
            raise InputError(
                "a stream takes a list or an iterator of frames, a video's path or a camera's "
                "number; for one frame at a time, use open_stream().update(frame)"
            )
        return (self.update(frame) for frame in frames)

    def _graphs_of_video(self, path: str) -> Generator[SceneGraph, None, None]:
        for _, rgb in read_frames(path, step=1):
            yield replace(self.update(rgb[:, :, ::-1]), file_name=path)

    def _graphs_of_camera(self, number: int) -> Generator[SceneGraph, None, None]:
        with closing(Camera(number)) as camera:
            for shot in camera.fresh_frames():
                frame = {"image": shot.bgr, "frame": shot.number, "timestamp": shot.timestamp}
                yield self.update(frame)

    def _graph(self, keys: Mapping[str, Any], number: int) -> SceneGraph:
        predictor, image = self._predictor, keys.get("image")
        boxes, labels, scores, pairs = map(keys.get, _OBJECT_KEYS)
        if image is None and boxes is None:
            raise InputError("has neither an 'image' nor 'boxes'")
        selection, extras = predictor._settle(pairs is not None, **self._options)
        shared = self._exif, self._class_names, self._options.get("box_scores")
        rgb, given = predictor._read(image, boxes, labels, scores, pairs, *shared)
        ids = _ids_of(given, keys.get("ids"))
        graph = self._memory.next_graph(
            predictor.run(rgb, given, **extras),
            given,
            number,
            ids,
            lambda output, objects: predictor._graph_of(output, rgb, objects, selection),
        )
        return with_source(graph, image, self._exif)

    def _users_keys(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the keys of a frame that we do not read, and warns once of each near miss."""
        extras = {key: value for key, value in keys.items() if key not in _FRAME_KEYS}
        for key in extras.keys() - self._checked_keys:
            absent = [name for name in _FRAME_KEYS if name not in keys]
            synonyms = (name for name in absent if key in _OTHER_NAMES.get(name, "").split())
            if meant := next(synonyms, None) or checks.meant_key(key, absent):
                logger.warning("A frame's key %r is only passed on; did you mean %r?", key, meant)
            elif key in RECORD_KEYS or key == "events":
                logger.warning("A frame's key %r gives way to the graph's own, if any.", key)
        self._checked_keys = set(extras)
        return extras


def _ids_of(given: GivenObjects | None, ids: Any) -> list[ObjectId | None]:
    """Checks a frame's ids, and leaves out those of the boxes that the model does not get."""
    if ids is None:
        return []
    if given is None:
        raise InputError("ids need boxes")
    ids, count = checked_ids(ids), len(given.boxes) + len(given.dropped)
    if len(ids) != count:
        raise InputError(f"there are {count} boxes and {len(ids)} ids")
    return [x for position, x in enumerate(ids) if position not in given.dropped]
