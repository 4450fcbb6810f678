"""Predicts on many images and videos, into a folder."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from detectron2.utils import comm
from PIL import Image

from sgg_d2.api.given import GivenObjects, with_users_keys
from sgg_d2.api.pipeline import MAX_WAITING_PIXELS, Picture, Pipeline, keeps_methods, pixels_in
from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.api.selection import names_of
from sgg_d2.batch.checking import CheckedRequests, fingerprint
from sgg_d2.batch.custom_prediction import custom_record, write_custom_prediction
from sgg_d2.batch.following import VideoFollower, with_repeats
from sgg_d2.batch.inputs import Request
from sgg_d2.batch.output_folder import (
    CUSTOM_LINES,
    CUSTOM_PREDICTION,
    GALLERY,
    GRAPHS,
    RUN,
    EarlierLines,
    Journal,
    OutputFolder,
    Position,
    encode_drawing,
    result_files,
)
from sgg_d2.batch.reading import Origin, RankPictures
from sgg_d2.batch.replay import finished_graphs, read_again, save_videos
from sgg_d2.batch.replay import with_pixels as with_pixels  # It was released here.
from sgg_d2.batch.settings import Predictor, RunSettings
from sgg_d2.batch.video_files import write_events
from sgg_d2.config.validation import drop_added_defaults
from sgg_d2.data.images import read_orientation
from sgg_d2.data.videos import is_video
from sgg_d2.errors import InputError, located
from sgg_d2.export import EXPORTS
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.utils.files import PathLike, read_json
from sgg_d2.utils.progress import progress
from sgg_d2.utils.ranks import gathered
from sgg_d2.utils.streams import map_ahead
from sgg_d2.visualization import draw_scene_graph, write_gallery

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    """A picture's records, one for each file of the journal, or its line from an earlier run."""

    position: Position
    frame: int | None
    records: Sequence[object] = ()
    drawing: bytes | None = None
    earlier_line: int | None = None


@dataclass(frozen=True)
class _Undrawn:
    """A result, and the function that makes its drawing from `num_pixels`, if that is to come."""

    result: Result
    place: str = ""
    draw: Callable[[], Image.Image] | None = None
    num_pixels: int = 0

    def drawn(self) -> Result:
        if self.draw is None:
            return self.result
        with located(self.place):
            return replace(self.result, drawing=encode_drawing(self.draw()))


class Workers(Protocol):
    """Does the predicting of a run in other processes, each of which calls `results_of_rank`."""

    def __call__(self, run: "FolderRun", earlier: EarlierLines) -> Generator[Result, None, None]:
        """Yields all results, a video's in order, and adds to the run's `num_failed`."""


class FolderRun:
    """Predicts on many pictures. It writes graphs.jsonl as it goes, then gallery and exports.

    All boxes and labels are checked first. A file that cannot be read is logged and skipped.
    Several ranks share the work, and only the first one writes. While the model works, other
    threads read the next pictures and draw the last ones.

    A subclass may replace the steps for one picture, which are `needs_image`, `infer`,
    `make_graph` and `draw`. It adds to `describe` whatever settings of its own shape the graphs.
    Its steps run on the caller's thread and in the pictures' order, with `needs_image` a few
    pictures ahead. With an `infer` of its own it gets no batches.

    Args:
        predictor: the model.
        requests: the images and videos, from `open_requests`. Their boxes are not kept in memory.
        folder: where everything is written.
        settings: what to write.

    Attributes:
        other_inputs: the files that the run must not replace, beside the images and the weights.
        num_graphs, num_failed: after `run`, how many graphs the file has, and how many inputs
            could not be read.
        relation_nms: its settings, if that ranks the graphs.
        workers: if set, they predict in place of this process, which only checks and writes.
    """

    def __init__(
        self,
        predictor: Predictor,
        requests: Sequence[Request],
        folder: Path,
        settings: RunSettings | None = None,
    ) -> None:
        self.predictor, self.requests = predictor, requests
        self.settings = settings or RunSettings()
        self.other_inputs: list[PathLike] = list(getattr(requests, "sources", ()))
        self.num_graphs = self.num_failed = 0
        self.workers: Workers | None = None
        self._folder = OutputFolder(folder)
        self.graphs_file = self._folder.path / GRAPHS
        self._custom_lines = self._folder.path / CUSTOM_LINES
        self._writes_custom = CUSTOM_PREDICTION in self.settings.exports
        self._has_begun = False
        self._warnings: set[str] = set()
        self._names: list[str] = []  # Of the first requests' drawings.
        # Only a SceneGraphPredictor may use another detector, or do without the images.
        self._graph_predictor = predictor if isinstance(predictor, SceneGraphPredictor) else None
        self.relation_nms = None
        if self._graph_predictor and self.settings.selection.takes_relation_nms:
            self.relation_nms = self._graph_predictor.relation_nms
        if self._writes_custom or self._folder.has_drawings:
            for request in requests:
                self._check_source(request)
        self._checked = CheckedRequests(predictor, requests, self.settings.selection)
        self._finder = None
        if self._graph_predictor and self._checked.needs_detection:
            self._finder = self._graph_predictor.load_detector()

    def run(self, resume: bool = False) -> None:
        """Does the job. With `resume`, the pictures that graphs.jsonl has are not done again."""
        files = result_files(
            self.settings.pictures, self.settings.exports, self.settings.save_events
        )
        images = (request.path for request in self.requests)
        inputs = chain(self.other_inputs, [self.predictor.cfg.MODEL.WEIGHTS], images)
        with self._folder.held(files, inputs) if comm.is_main_process() else nullcontext():
            self._run(resume)

    def _run(self, resume: bool) -> None:
        journal = self._open_journal(resume) if comm.is_main_process() else None
        earlier = comm.all_gather(journal.earlier if journal is not None else None)[0]
        smoothing = comm.all_gather(self.settings.smoothing)[0]  # Resuming may have changed it.
        self.settings = replace(self.settings, smoothing=smoothing)
        results = self.workers(self, earlier) if self.workers else self.results_of_rank(earlier)
        with closing(results) as of_rank:
            if journal is None:
                deque(gathered(of_rank), maxlen=0)
            else:
                self._write(gathered(of_rank), journal)
        self.num_failed = sum(comm.all_gather(self.num_failed))
        if journal is None:
            return
        if self.settings.shard and not self.requests:
            self._begin(journal)
        elif not len(journal):
            raise InputError("no image could be read")
        self.num_graphs = journal.finish()
        if self.num_graphs > len(journal):
            logger.info(
                "%d earlier graphs of other images are kept.", self.num_graphs - len(journal)
            )
        self._export(journal)

    def needs_image(self, request: Request, given: GivenObjects | None) -> bool:
        """Says whether a request's graph depends on its pixels. If not, its file may be absent."""
        return not self._graph_predictor or self._graph_predictor.needs_image(given)

    def infer(self, rgb: np.ndarray, given: GivenObjects | None) -> Any:
        """Returns the model's whole output for one (H, W, 3) RGB picture."""
        return self.predictor.run(rgb, given)

    def make_graph(
        self,
        output: Any,
        given: GivenObjects | None,
        request: Request,
        frame: int | None,
        rgb: np.ndarray | None,
    ) -> SceneGraph:
        """Makes one picture's graph, to which the run adds its file's name and the user's keys.

        Args:
            output: what `infer` returned for the `given` objects.
            request, frame: where the picture is from. A subclass may look up more about it.
            rgb: its (H, W, 3) pixels, which may be None unless `needs_image`.
        """
        return self.predictor.to_graph(output, given, self.settings.selection)

    def draw(self, rgb: np.ndarray, graph: SceneGraph, output: Any) -> Image.Image:
        """Draws a graph beside its picture. A subclass may show more of the model's `output`."""
        return draw_scene_graph(rgb, graph)

    def describe(self) -> dict[str, object]:
        """Lists what must stay the same for a resumed run's graphs to be of one kind.

        The batch size may change. So may the precision that --fast chooses, which depends on the
        machine, unless --precision fixes it.
        """
        weights = self.predictor.model.roi_heads.relation.state_dict().values()
        cfg = self.predictor.cfg.clone()
        del cfg.MODEL["WEIGHTS"], cfg.MODEL["DEVICE"]
        # What a run does not use stays out, so that runs begun by earlier releases can go on.
        del cfg.MODEL["OPEN_PRIOR"]
        drop_added_defaults(cfg)
        for key in [key for key in cfg.TEST if key.startswith("RELATION_NMS")]:
            del cfg.TEST[key]  # It has an entry of its own.
        max_boxes, finder = cfg.pop("PREDICT").MAX_BOXES, self._finder
        shard = self.settings.shard
        extras = {
            "detector": finder and [finder.detector.name, finder.classes, max_boxes],
            "detector's scores": self._graph_predictor
            and finder
            and self._graph_predictor.box_scores,
            "predicates": self._graph_predictor and self._graph_predictor.chosen_predicates,
        }
        return asdict(self.settings.selection) | {
            **{key: fingerprint(value) if value else None for key, value in extras.items()},
            **self._checked.fingerprints,
            "short": self.settings.selection.short or None,
            "weights": fingerprint([value.flatten()[:256].tolist() for value in weights]),
            "scoring": self.predictor.scoring,
            "ranking": None,  # A run that ranks the graphs again names its own.
            "relation_nms": self.relation_nms and str(self.relation_nms),
            "config": fingerprint(cfg.dump()),
            "frame_step": self.settings.frame_step,
            "smoothing": self.settings.smoothing,
            CUSTOM_PREDICTION: self._writes_custom,
            "shard": shard and str(shard),
            # With other input the shards would part elsewhere, and two might have one image.
            "files in the shard": shard and fingerprint([x.path.name for x in self.requests]),
        }

    def _check_source(self, request: Request) -> None:
        with located(request.place):
            if request.is_video and self._writes_custom:
                raise InputError(f"the {CUSTOM_PREDICTION} export has no place for video frames")
            if self._folder.holds_as_drawing(request.path):
                raise InputError(
                    "is a drawing that this run would replace; choose another --output"
                )

    def _open_journal(self, resume: bool) -> Journal:
        files = [self.graphs_file] + [self._custom_lines] * self._writes_custom
        if self.settings.shard:
            self._folder.refuse_other_shard(str(self.settings.shard))
        if resume:
            self._track_as_before()
        begun_in = self._folder.continued_from(self.describe()) if resume else None
        self._has_begun = begun_in is not None
        if begun_in not in (None, Path.cwd()) and not all(
            x.path.is_absolute() for x in self.requests
        ):
            raise InputError(f"{self._folder.path}: resume from {begun_in}, or with absolute paths")
        return Journal(files, resume=self._has_begun, base=begun_in or Path.cwd())

    def _track_as_before(self) -> None:
        """Lets a run that was begun without ids, as by the first release, go on without them."""
        file = self._folder.path / RUN
        earlier = read_json(file) if file.is_file() else None
        if not isinstance(earlier, dict) or earlier.get("smoothing") is not None:
            return
        if self.settings.smoothing is not None and any(x.is_video for x in self.requests):
            problem = f"{self._folder.path}: was begun without ids, smoothing and events"
            if self.settings.save_events:
                raise InputError(f"{problem}; for --save-events, start anew without --resume")
            logger.warning("%s, and goes on without them.", problem)
        self.settings = replace(self.settings, smoothing=None)

    def _follower(self) -> VideoFollower | None:
        if self._graph_predictor is None or self.settings.smoothing is None:
            return None
        settings = self.settings
        follower = VideoFollower(self._graph_predictor, settings.selection, self.settings.smoothing)
        follower.check(self.requests, is_strict=settings.save_events)
        return follower

    def results_of_rank(self, earlier: EarlierLines) -> Generator[Result, None, None]:
        """Yields the results of this rank's share of `requests`, in order, and writes no file.

        One of the `workers` calls it again and again, each time with other `requests`, which have
        all records of their videos. `earlier` has the lines that need not be made again.
        """
        settings, predictor = self.settings, self._graph_predictor
        takes_batches = predictor and predictor.takes_batches and keeps_methods(self, _INFER)
        device, batch_model = self.predictor.cfg.MODEL.DEVICE, predictor if takes_batches else None
        pipeline = Pipeline(self.infer, batch_model, device, settings.batch_size)
        follower = self._follower()
        pictures = RankPictures(
            self.requests,
            earlier,
            settings.frame_step,
            self._checked.objects_of,
            self.needs_image,
            is_shown=settings.draws_all or self._writes_custom,
            keeps_videos_whole=follower is not None,
        )
        objects_of = self._checked.objects_of
        to_do = with_repeats(pictures, self.requests, objects_of) if follower else pictures
        with closing(pictures), closing(pipeline(to_do)) as predicted:
            undrawn = filter(None, (self._undrawn(picture, follower) for picture in predicted))
            if not settings.draws_all:
                yield from (x.result for x in undrawn)
                return
            yield from map_ahead(
                _Undrawn.drawn,
                undrawn,
                pipeline.threads,
                ahead=max(pipeline.batch_size, pipeline.threads),
                weigh=lambda waiting: waiting.num_pixels,
                max_weight=MAX_WAITING_PIXELS,
                is_last_stage=True,
            )

    def _undrawn(self, picture: Picture, follower: VideoFollower | None) -> _Undrawn | None:
        """Makes the result of a picture that has passed the model, or reports it as unreadable."""
        origin: Origin = picture.about
        if picture.unreadable:
            can_do_without = not (origin.needs_file or self._writes_custom)
            remedy = "; with --no-pictures this model needs no image file"
            logger.error("%s%s", picture.unreadable, remedy * can_do_without)
            self.num_failed += 1
            return None
        if origin.earlier_line is not None:
            return _Undrawn(Result(origin.position, origin.frame, earlier_line=origin.earlier_line))
        with located(picture.place):
            make = partial(self._graph, picture)
            graph = (
                follower.graph(picture, make) if follower else make(picture.output, picture.given)
            )
            if origin.is_repeat:
                return None
            records = self._records(graph, picture.output, origin.request)
            result = Result(origin.position, origin.frame, records)
            if picture.rgb is None or not self.settings.draws_all:
                return _Undrawn(result)
            draw = partial(self.draw, picture.rgb, graph, picture.output)
            if not keeps_methods(self, _DRAW):  # A subclass's may not be fit for other threads.
                return _Undrawn(replace(result, drawing=encode_drawing(draw())))
        return _Undrawn(result, picture.place, draw, pixels_in(picture))

    def _graph(self, picture: Picture, output: Any, given: GivenObjects | None) -> SceneGraph:
        """Makes a picture's graph of this output, with its file's name and the user's keys."""
        rgb, request, frame = picture.rgb, picture.about.request, picture.about.frame
        size = given and given.image_size if rgb is None else rgb.shape[:2]
        warning = given and size and given.coordinate_warning(np.broadcast_to(0, size))
        if warning and warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning("%s: %s", request.place, warning)
        graph = self.make_graph(output, given, request, frame, rgb)
        self._checked.check_graph(graph)
        graph = replace(graph, file_name=str(request.path), exif=request.exif, frame=frame)
        if request.given:
            graph = with_users_keys(graph, request.given, self.predictor.given.labels)
            if rgb is None:
                height, width = size or (request.given.height, request.given.width)
                graph = replace(graph, width=width, height=height)
        return graph

    def _records(self, graph: SceneGraph, output: Any, request: Request) -> list[object]:
        """Returns a graph's record for each file of the journal."""
        records: list[object] = [graph.to_dict()]
        if self._writes_custom:
            turn = read_orientation(request.path) if request.exif else 1
            names = names_of(output, self.predictor.vocabulary).classes
            output.pred_classes = output.pred_classes.new_tensor(
                self.all_names.class_indices(names[x] for x in output.pred_classes.tolist())
            )
            custom = custom_record(output, self.predictor.scoring, turn, bool(graph.relation_nms))
            records.append([graph.file_name, custom])
        return records

    def _write(self, results: Iterable[Result], journal: Journal) -> None:
        with progress(None, "Predicting", total=len(self.requests), unit="file") as bar:
            for result in results:
                number, frame = result.position[0], result.frame
                if result.earlier_line is not None:
                    journal.keep(result.position, result.earlier_line)
                else:
                    self._begin(journal)
                    if result.drawing is not None:
                        self._save_drawing(result.drawing, number, frame)
                    journal.append(result.position, result.records)
                bar.set_postfix_str("" if frame is None else f"frame {frame}", refresh=False)
                bar.update(max(number + (frame is None) - bar.n, 0))

    def _name_of_drawings(self, number: int) -> str:
        """Returns the name of a request's drawing, or of the folder of its video's frames."""
        while (count := len(self._names)) <= number:  # In order, whichever result comes first.
            request, last = self.requests[count], self.requests[max(count - 1, 0)]
            is_same_video = last.path == request.path and last.frame != request.frame
            if is_same_video and request.is_video:
                self._names.append(self._names[-1])
            else:
                self._names.append(self._folder.reserve_name(request.path.stem))
        return self._names[number]

    def _save_drawing(self, drawing: bytes, number: int, frame: int | None) -> None:
        frame = frame if self.requests[number].is_video else None
        self._folder.save_drawing(drawing, self._name_of_drawings(number), frame)

    def _begin(self, journal: Journal) -> None:
        """Clears an earlier run away, which waits until there is a first result to replace it."""
        if not self._has_begun:
            self._has_begun = True
            self._folder.begin(self.describe())
            journal.start()

    def _export(self, journal: Journal) -> None:
        folder, settings = self._folder.path, self.settings
        self._folder.make_room_for_exports()
        for name in settings.exports:
            if name in EXPORTS:
                EXPORTS[name](finished_graphs(self.graphs_file), folder)
        if self._writes_custom:
            write_custom_prediction(folder, self._custom_lines, self.all_names)
        if settings.save_events:
            graphs = finished_graphs(self.graphs_file)
            write_events((x for x in graphs if is_video(x.file_name or "")), folder)
        if settings.save_video:
            save_videos(
                self.graphs_file,
                self.requests,
                settings.frame_step,
                journal.earlier,
                self._video_file,
            )
        if settings.pictures and settings.gallery_size:
            size = min(settings.gallery_size, len(journal))
            pictures = self._pictures_of_gallery(size, journal.earlier)
            shown = progress(pictures, "Writing the gallery", total=size)
            write_gallery(folder / GALLERY, shown, total=self.num_graphs)

    def _video_file(self, number: int) -> Path:
        return self._folder.video_file(self._name_of_drawings(number))

    def _pictures_of_gallery(
        self, size: int, lines: EarlierLines
    ) -> Iterator[tuple[np.ndarray, SceneGraph]]:
        """Yields the first graphs with their pixels, and draws them if the run has drawn none."""
        graphs, step = islice(finished_graphs(self.graphs_file), size), self.settings.frame_step
        for number, rgb, graph in read_again(graphs, self.requests, step, lines):
            if self.settings.only_gallery:
                request, output = self.requests[number], None
                with located(request.place):
                    if not keeps_methods(self, _DRAW):  # A subclass's may show more of the output.
                        output = self.infer(rgb, self._checked.objects_of(request))
                    drawing = encode_drawing(self.draw(rgb, graph, output))
                self._save_drawing(drawing, number, graph.frame)
            yield rgb, graph

    @cached_property
    def all_names(self) -> Vocabulary:
        """The model's names, and then any others that the run's objects may have."""
        labels = self.predictor.given.labels
        others = [*self._checked.labels, *(self._finder.classes if self._finder else ())]
        names = dict.fromkeys(map(labels.renamed, others) if labels.takes_any_label else ())
        return self.predictor.vocabulary.union(Vocabulary(tuple(names), ()))


_INFER, _DRAW = FolderRun.infer, FolderRun.draw
