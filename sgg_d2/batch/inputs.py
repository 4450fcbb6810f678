"""Lists the images and videos of a run, each with its given boxes, from a file of any format."""

import logging
import os
import pickle
import weakref
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import count, filterfalse
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryFile
from typing import overload

import numpy as np

from sgg_d2.api.given import pairs_among
from sgg_d2.batch.listing import name_files
from sgg_d2.batch.shards import Shard
from sgg_d2.data.findings import Findings, Suspicious
from sgg_d2.data.formats import coco, coco_results, jsonl, open_dataset
from sgg_d2.data.formats.base import Candidate, Format, Reading
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.images import IMAGE_SUFFIXES as IMAGE_SUFFIXES  # It was released here too.
from sgg_d2.data.images import check_image_size, check_size, read_image, read_picture_size
from sgg_d2.data.path_endings import match_by_ending
from sgg_d2.data.survey import Survey, refuse
from sgg_d2.data.videos import VideoPlayer, is_video
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.structures import SceneGraph

logger = logging.getLogger(__name__)

# Given boxes are taken as they are, and their relations at most name pairs.
_NO_CONCERN = (Suspicious.CROWD_BOX, Suspicious.SELF_RELATION, Suspicious.REPEATED_RELATION)


@dataclass(frozen=True, slots=True)
class Request:
    """One input of a run.

    Attributes:
        path: an image or a video.
        place: names the file, its line in a list, or the record of its boxes, in messages.
        given: that record, if boxes are given. For a video they are those of one frame. Its
            relations are those of `pairs` that have keys of the user's own.
        pairs: the only pairs of its objects to score, or None for all.
    """

    path: Path
    place: str
    given: SceneGraph | None = None
    pairs: Sequence[tuple[int, int]] | None = None

    @property
    def is_video(self) -> bool:
        return is_video(self.path)

    @property
    def is_whole_video(self) -> bool:
        """Whether it stands for many pictures, and not for an image or a single frame."""
        return self.given is None and self.is_video

    @property
    def frame(self) -> int | None:
        """The frame that the given boxes are of, if their record names one."""
        return self.given.frame if self.given else None

    @property
    def exif(self) -> bool:
        return self.given is None or self.given.exif

    def read(
        self, frame_step: int, player: VideoPlayer | None = None
    ) -> Iterator[tuple[int | None, np.ndarray]]:
        """Yields each picture's frame number, which is None for an image, and its RGB pixels.

        Args:
            frame_step: of a whole video, every frame whose number is a multiple of this is read.
            player: shared by the requests for single frames, it plays their video only once.
        """
        player = player or VideoPlayer()
        if self.given is None:
            with nullcontext() if self.place == str(self.path) else located(self.place):
                if self.is_video:
                    yield from player.read_every(self.path, frame_step)
                else:
                    yield None, read_image(self.path)
            return
        with located(self.place):
            if self.is_video:
                rgb = player.read(self.path, self.frame or 0)
            else:
                rgb = read_image(self.path, self.exif)
            check_image_size(rgb, str(self.path), self.given.width, self.given.height)
        yield self.frame, rgb

    def read_size(self) -> tuple[int, int]:
        """Returns an image's height and width from its header, and checks them as `read` does."""
        with located(self.place):
            width, height = read_picture_size(self.path, self.exif)
            if self.given is not None:
                check_size((width, height), str(self.path), self.given.width, self.given.height)
        return height, width


class SpooledRequests(Sequence[Request]):
    """A list of requests that lies in a temporary file, so that boxes need not fit in memory.

    Attributes:
        paths, frames: those of each request.
        sources: the files that the boxes were read from.
    """

    def __init__(self, requests: Iterable[Request]) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts = array("q")
        self.sources: list[Path] = []
        self.paths: list[str] = []
        self.frames: list[int | None] = []
        for request in requests:
            self._starts.append(self._file.tell())
            self.paths.append(str(request.path))
            self.frames.append(request.frame)
            pickle.dump((request.place, request.given, request.pairs), self._file)

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, position: int) -> Request: ...

    @overload
    def __getitem__(self, position: slice) -> list[Request]: ...

    def __getitem__(self, position: int | slice) -> Request | list[Request]:
        if isinstance(position, slice):
            return [self[number] for number in range(len(self))[position]]
        self._file.seek(self._starts[position])
        return Request(Path(self.paths[position]), *pickle.load(self._file))

    def keep(self, chosen: Sequence[tuple[int, str]]) -> None:
        """Keeps the requests at these positions, in this order, each with its new path."""
        self._starts = array("q", (self._starts[position] for position, _ in chosen))
        self.frames = [self.frames[position] for position, _ in chosen]
        self.paths = [path for _, path in chosen]


def list_requests(
    inputs: Sequence[Path],
    boxes_file: Path | None = None,
    *,
    coco_annotations: Path | None = None,
    min_box_score: float | None = None,
    output: Path | None = None,
    class_names: Mapping[int, str] | None = None,
    given_pairs: bool = False,
) -> list[Request]:
    """Returns what `open_requests` does, as a list in memory."""
    options = coco_annotations, min_box_score, output, class_names, given_pairs
    return list(open_requests(inputs, boxes_file, *options))


def open_requests(
    inputs: Sequence[Path],
    boxes_file: Path | None = None,
    coco_annotations: Path | None = None,
    min_box_score: float | None = None,
    output: Path | None = None,
    class_names: Mapping[int, str] | None = None,
    given_pairs: bool = False,
    *,
    shard: Shard | None = None,
) -> Sequence[Request]:
    """Lists the images and videos of a run, each with its boxes if those are given.

    The boxes are checked as all annotations are. They are read once, or twice for a shard. With
    `inputs`, only those files' records are used. A file without a record is an error with JSONL,
    and with other formats is counted and passed over.

    Args:
        inputs: files, folders and lists of paths; see `name_files`. If there are none, the boxes
            file names the images.
        boxes_file: anything that `open_dataset` reads.
        coco_annotations: has the file and class names that COCO results lack.
        min_box_score: boxes with a lower score are left out.
        output: the run's own folder, whose drawings are no input.
        class_names: what the boxes' class numbers stand for.
        given_pairs: whether to score only the pairs that the records' relations name. Of a pair
            that is named twice, the first relation's own keys pass through.
        shard: lists only this part of the files, which may have none. It looks at another part's
            image only if that has boxes and the name of one of its own.
    """
    if given_pairs and boxes_file is None:
        raise InputError("--given-pairs needs --boxes, whose relations name the pairs")
    named = name_files(inputs, output, is_for_shards=shard is not None)
    own = (shard or Shard(0, 1)).positions(len(named))
    if boxes_file is None:
        if not named:
            raise InputError("name an image or a folder, or give --boxes")
        return [Request(named[at].find(), named[at].place) for at in own]
    # Records find their images by the ends of their paths, so other shards' files have a say.
    files = [x.find() if at in own else Path(x.name) for at, x in enumerate(named)]
    dataset = _open_boxes(boxes_file, coco_annotations, files, class_names)
    dataset.needs_predicates, format_ = not given_pairs, dataset.format
    may_be_empty = shard is not None and _keep_shard(dataset, shard, files[own.start : own.stop])
    survey = Survey(dataset.findings, needs_pairs=False)  # Unknown labels are named first.
    scenes = survey.watch(dataset.scenes_in_pixels(keep_unreadable=True))
    requests = SpooledRequests(_request_for(scene, min_box_score, given_pairs) for scene in scenes)
    if not requests and not may_be_empty:
        is_plain = not dataset.findings.counts
        raise InputError(f"{boxes_file}: has no records") if is_plain else dataset.nothing_read()
    if format_ is coco.FORMAT and not survey.num_boxes and not may_be_empty:
        raise InputError(f"{boxes_file}: has no 'annotations'")
    dataset.conclude(survey, strict=True, quiet_about=_NO_CONCERN)
    chosen = list(enumerate(requests.paths))
    if files:
        # Other tools leave out an image that has no boxes, or that was skipped.
        may_lack = format_ is not jsonl.FORMAT
        chosen = _match(files, own, requests.paths, boxes_file, may_lack)
        refuse(boxes_file, _survey_moved(requests, chosen))
    requests.keep(_in_playing_order(chosen, requests.frames))
    requests.sources = [part.path for part in dataset.parts]
    return requests


def read_coco_boxes(
    path: Path,
    annotation_file: Path | None,
    files: Sequence[Path],
    class_names: Mapping[int, str] | None = None,
) -> Iterator[tuple[str, SceneGraph]]:
    """Yields a place for messages and the boxes of each image of COCO results or annotations."""
    for scene in _open_boxes(path, annotation_file, files, class_names).scenes_in_pixels():
        yield scene.place, replace(scene.graph, relations=[])


def _open_boxes(
    path: Path,
    coco_annotations: Path | None,
    files: Sequence[Path],
    class_names: Mapping[int, str] | None,
) -> DatasetFiles:
    default = jsonl.FORMAT
    if path.suffix.lower() == ".json":  # Results without any entry, or a file of keypoints.
        default = coco.FORMAT if coco.has_sections(Candidate(path)) else coco_results.FORMAT
    return open_dataset(
        path,
        class_names=class_names,
        image_files=files,
        coco_annotations=coco_annotations,
        default=default,
    )


def _request_for(scene: Scene, min_score: float | None, given_pairs: bool) -> Request:
    graph = scene.graph
    if is_video(scene.file_name) and graph.frame is None:
        raise InputError(f"{scene.place}: is of a video, and needs the number of its 'frame'")
    kept = [
        position
        for position, item in enumerate(graph.objects)
        if min_score is None or item.score is None or item.score >= min_score
    ]
    given = replace(graph, objects=[graph.objects[position] for position in kept], relations=[])
    if not given_pairs:
        return Request(Path(scene.file_name), scene.place, given)
    moved = {old: new for new, old in enumerate(kept)}
    given.relations = [
        replace(edge, subject=moved[edge.subject], object=moved[edge.object])
        for edge in graph.relations
        if edge.extras and edge.subject in moved and edge.object in moved
    ]
    pairs = pairs_among(kept, ((edge.subject, edge.object) for edge in graph.relations))
    return Request(Path(scene.file_name), scene.place, given, pairs)


def _keep_shard(dataset: DatasetFiles, shard: Shard, own_files: Sequence[Path]) -> bool:
    """Makes a data set pass over the records of other shards, before it looks for their images.

    Args:
        own_files: the shard's files, if the user has named any. If not, the records are split.

    Returns:
        Whether the shard may have no record although the data set has some.
    """
    if dataset.image_files:
        stems = {x.stem for file in own_files for x in (file, file.resolve())}
        dataset.format = _filtered(dataset.format, lambda name: PureWindowsPath(name).stem in stems)
        return shard.count > 1
    if any(part.path.is_fifo() for part in dataset.parts):
        raise InputError(f"{dataset.name}: is a pipe, and --shard reads it twice; save it first")
    file_of_record, numbers = array("q"), count()
    videos: dict[str, int] = defaultdict(numbers.__next__)  # All records of one are one file.

    def note(name: str) -> bool:
        file_of_record.append(videos[os.path.normpath(name)] if is_video(name) else next(numbers))
        return False

    counting = replace(dataset, format=_filtered(dataset.format, note), findings=Findings())
    deque(counting.scenes_in_pixels(), maxlen=0)
    own, files = shard.positions(next(numbers)), iter(file_of_record)
    dataset.format = _filtered(dataset.format, lambda _: next(files) in own)
    return any(number not in own for number in file_of_record)


def _filtered(format_: Format, keeps: Callable[[str], bool]) -> Format:
    """Returns a format that yields only the scenes whose images' names pass a test."""

    def read(reading: Reading) -> Iterator[Scene]:
        return (scene for scene in format_.read(reading) if keeps(str(scene.file_name)))

    return replace(format_, read=read)


def _match(
    files: list[Path], own: range, recorded: list[str], boxes_file: Path, may_lack: bool
) -> list[tuple[int, str]]:
    """Finds each file's records by their path or, failing that, by a unique ending of the path.

    Args:
        files: what the user has named.
        own: the positions of those that this run is to do.
        recorded: the path of each record.
        boxes_file: the records' file, for messages.
        may_lack: whether some files may have no record. They are then counted and passed over.

    Returns:
        The position of each record that was found, with its file, in the order of `files`.
    """
    by_path = defaultdict(list)
    for position, path in enumerate(recorded):
        by_path[os.path.realpath(path)].append(position)
    lost = list(filterfalse(os.path.exists, dict.fromkeys(recorded)))
    names = list(dict.fromkeys(map(str, files)))
    moved = {file: name for name, file in match_by_ending(lost, names).items()}
    chosen, lacking = [], []
    for file in (str(files[at]) for at in own):
        matches = by_path.get(os.path.realpath(file), [])
        if not matches and file in moved:
            matches = by_path[os.path.realpath(moved[file])]
        chosen += [(position, file) for position in matches]
        lacking += [file] * (not matches)
    if lacking and not (may_lack and (chosen or len(own) < len(files))):
        raise InputError(f"{boxes_file}: has no record for {abridged(lacking, 3)}")
    if lacking:
        message = "%s: has no record for %d of the files, which are passed over: %s"
        logger.warning(message, boxes_file, len(lacking), abridged(lacking, 3))
    if (unused := len(recorded) - len(chosen)) > 0:
        logger.info("%s: passing over %d records of other images.", boxes_file, unused)
    return chosen


def _survey_moved(requests: SpooledRequests, chosen: list[tuple[int, str]]) -> list[str]:
    """Returns the problems of the records without a size whose images have only now been found."""

    def scenes() -> Iterator[Scene]:
        for position, path in chosen:
            if os.path.exists(requests.paths[position]):
                continue
            request = requests[position]
            if request.given and not request.given.width:
                with suppress(InputError):  # It is named when its turn comes.
                    width, height = read_picture_size(path, request.exif)
                    graph = replace(request.given, width=width, height=height)
                    yield Scene(request.place, position, graph)

    survey = Survey(Findings(), needs_pairs=False)
    deque(survey.watch(scenes()), maxlen=0)
    return survey.problems()


def _in_playing_order(
    chosen: list[tuple[int, str]], frames: Sequence[int | None]
) -> list[tuple[int, str]]:
    """Gathers the records of each video where its first one is, sorted by their frames."""
    firsts: dict[str, int] = {}
    keys = [
        (firsts.setdefault(path, rank), frames[position] or 0) if is_video(path) else (rank, 0)
        for rank, (position, path) in enumerate(chosen)
    ]
    return [chosen[rank] for rank in sorted(range(len(chosen)), key=keys.__getitem__)]
