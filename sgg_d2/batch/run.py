"""Predicts on many images and videos, into a folder."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from PIL import Image

from sgg_d2.api.given import GivenChecker, GivenObjects
from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.api.selection import Selection, names_of
from sgg_d2.batch.checking import CheckedRequests, fingerprint
from sgg_d2.batch.custom_prediction import custom_record, write_custom_prediction
from sgg_d2.batch.inputs import Request
from sgg_d2.batch.output_folder import (
    CUSTOM_LINES,
    CUSTOM_PREDICTION,
    GALLERY,
    GRAPHS,
    EarlierLines,
    Journal,
    OutputFolder,
    Position,
    encode_drawing,
    result_files,
)
from sgg_d2.config.validation import drop_added_defaults
from sgg_d2.data.images import read_orientation
from sgg_d2.data.videos import VideoPlayer
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.export import EXPORTS
from sgg_d2.registry import load_extensions
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.utils.files import PathLike, parse_json
from sgg_d2.utils.progress import progress
from sgg_d2.utils.ranks import gathered
from sgg_d2.visualization import draw_scene_graph, write_gallery

logger = logging.getLogger(__name__)


def finished_graphs(path: Path) -> Iterator[SceneGraph]:
    """Reads back the graphs that a run has written, one at a time."""
    with open(path, encoding="utf-8") as file:
        yield from (SceneGraph.from_dict(parse_json(line)) for line in file)


def with_pixels(
    graphs: Iterator[SceneGraph], requests: Sequence[Request], frame_step: int, lines: EarlierLines
) -> Iterator[tuple[np.ndarray, SceneGraph]]:
    """Reads the pictures of finished graphs again, and yields each RGB array with its graph.

    Args:
        graphs: in the order of `requests`, without the pictures that could not be read.
        frame_step: see `RunSettings`.
        lines: says whether two paths name the same picture.
    """
    graph, player = next(graphs, None), VideoPlayer()
    for request in requests:
        path = os.path.realpath(request.path)
        if graph is None or lines.key(graph.file_name, None) != (path, None):
            continue
        with suppress(InputError):  # Reported when it was first read.
            for frame, rgb in request.read(frame_step, player):
                if graph and lines.key(graph.file_name, graph.frame) == (path, frame):
                    yield rgb, graph
                    graph = next(graphs, None)


class Predictor(Protocol):
    """What a run needs of a model. `SceneGraphPredictor` explains the members."""

    cfg: CfgNode
    model: Any
    vocabulary: Vocabulary
    given: GivenChecker

    @property
    def scoring(self) -> str: ...

    def check_given(
        self, boxes: Any, labels: Sequence[str | None] | None
    ) -> GivenObjects | None: ...

    def run(self, rgb: np.ndarray, given: GivenObjects | None) -> Any: ...

    def to_graph(
        self, output: Any, given: GivenObjects | None, selection: Selection, /
    ) -> SceneGraph: ...


@dataclass(frozen=True)
class RunSettings:
    """The choices of `sgg-d2 predict` that concern the run, and not the model.

    Attributes:
        selection: which relations each graph lists.
        frame_step: of a video, every frame whose number is a multiple of this is used.
        pictures: whether to draw pictures/ and gallery.html.
        gallery_size: how many pictures the gallery holds, from the first.
        exports: names of `EXPORTS`, or "custom-prediction".
    """

    selection: Selection = field(default_factory=Selection)
    frame_step: int = 30
    pictures: bool = True
    gallery_size: int = 200
    exports: Sequence[str] = ()

    def __post_init__(self) -> None:
        load_extensions()
        for name in self.exports:
            if name not in (known := [*EXPORTS, CUSTOM_PREDICTION]):
                raise unknown_name("export", name, known)


@dataclass(frozen=True)
class _Result:
    """A picture's records, one for each file of the journal, or its line from an earlier run."""

    position: Position
    frame: int | None
    records: Sequence[object] = ()
    drawing: bytes | None = None
    earlier_line: int | None = None


class FolderRun:
    """Predicts on many pictures. It writes graphs.jsonl as it goes, then gallery and exports.

    All boxes and labels are checked first. A file that cannot be read is logged and skipped.
    Several ranks share the work, and only the first one writes.

    A subclass may replace the steps for one picture, which are `needs_image`, `infer`,
    `make_graph` and `draw`. It adds to `describe` whatever settings of its own shape the graphs.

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
        self._folder = OutputFolder(folder)
        self.graphs_file = self._folder.path / GRAPHS
        self._custom_lines = self._folder.path / CUSTOM_LINES
        self._writes_custom = CUSTOM_PREDICTION in self.settings.exports
        self._has_begun = False
        self._warnings: set[str] = set()
        # Only a SceneGraphPredictor may use another detector, or do without the images.
        self._graph_predictor = predictor if isinstance(predictor, SceneGraphPredictor) else None
        self.relation_nms = None
        if self._graph_predictor and self.settings.selection.takes_relation_nms:
            self.relation_nms = self._graph_predictor.relation_nms
        self._player = VideoPlayer()
        for request in requests:
            self._check_source(request)
        self._checked = CheckedRequests(predictor, requests, self.settings.selection)
        self._finder = None
        if self._graph_predictor and self._checked.needs_detection:
            self._finder = self._graph_predictor.load_detector()

    def run(self, resume: bool = False) -> None:
        """Does the job. With `resume`, the pictures that graphs.jsonl has are not done again."""
        files = result_files(self.settings.pictures, self.settings.exports)
        images = (request.path for request in self.requests)
        inputs = chain(self.other_inputs, [self.predictor.cfg.MODEL.WEIGHTS], images)
        with self._folder.held(files, inputs) if comm.is_main_process() else nullcontext():
            self._run(resume)

    def _run(self, resume: bool) -> None:
        journal = self._open_journal(resume) if comm.is_main_process() else None
        earlier = comm.all_gather(journal.earlier if journal is not None else None)[0]
        results = gathered(self._results_of_rank(earlier))
        if journal is None:
            deque(results, maxlen=0)
        else:
            self._write(results, journal)
        self.num_failed = sum(comm.all_gather(self.num_failed))
        if journal is None:
            return
        if not len(journal):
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
        """Lists what must stay the same for a resumed run's graphs to be of one kind."""
        weights = self.predictor.model.roi_heads.relation.state_dict().values()
        cfg = self.predictor.cfg.clone()
        del cfg.MODEL["WEIGHTS"], cfg.MODEL["DEVICE"]
        # What a run does not use stays out, so that runs begun by earlier releases can go on.
        del cfg.MODEL["OPEN_PRIOR"]
        drop_added_defaults(cfg)
        for key in [key for key in cfg.TEST if key.startswith("RELATION_NMS")]:
            del cfg.TEST[key]  # It has an entry of its own.
        max_boxes, finder = cfg.pop("PREDICT").MAX_BOXES, self._finder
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
            CUSTOM_PREDICTION: self._writes_custom,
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
        begun_in = self._folder.continued_from(self.describe()) if resume else None
        self._has_begun = begun_in is not None
        if begun_in not in (None, Path.cwd()) and not all(
            x.path.is_absolute() for x in self.requests
        ):
            raise InputError(f"{self._folder.path}: resume from {begun_in}, or with absolute paths")
        return Journal(files, resume=self._has_begun, base=begun_in or Path.cwd())

    def _results_of_rank(self, earlier: EarlierLines) -> Iterator[_Result]:
        """Yields this rank's share. Ranks take turns with files, and with a video's frames."""
        turns: dict[str, int] = {}  # One rank does all records of a file, which keeps their order.
        for number, request in enumerate(self.requests):
            name = str(request.path)
            turn = turns.setdefault(name, len(turns))
            if not request.is_whole_video:
                if not _is_our_turn(turn):
                    continue
                if (line := earlier.take(name, request.frame)) is not None:
                    yield _Result((number, 0), request.frame, earlier_line=line)
                    continue
            given = self._checked.objects_of(request)
            for step, (frame, rgb) in enumerate(self._read(request, given, _is_our_turn(turn))):
                if not _is_our_turn(turn + step):
                    continue
                position = number, (frame or 0) * request.is_whole_video
                if request.is_whole_video and (line := earlier.take(name, frame)) is not None:
                    yield _Result(position, frame, earlier_line=line)
                    continue
                with located(request.place):
                    records, drawing = self._predict(request, given, frame, rgb)
                yield _Result(position, frame, records, drawing)

    def _predict(
        self, request: Request, given: GivenObjects | None, frame: int | None, rgb: Any
    ) -> tuple[list[object], bytes | None]:
        """Returns one picture's record for each file of the journal, and its encoded drawing."""
        warning = given.coordinate_warning(rgb) if given and rgb is not None else None
        if warning and warning not in self._warnings:
            self._warnings.add(warning)
            logger.warning("%s: %s", request.place, warning)
        output = self.infer(rgb, given)
        graph = self.make_graph(output, given, request, frame, rgb)
        self._checked.check_graph(graph)
        graph = replace(graph, file_name=str(request.path), exif=request.exif, frame=frame)
        if request.given:
            graph = self._with_users_keys(graph, request.given)
            if rgb is None:
                graph = replace(graph, width=request.given.width, height=request.given.height)
        records: list[object] = [graph.to_dict()]
        if self._writes_custom:
            turn = read_orientation(request.path) if request.exif else 1
            names = names_of(output, self.predictor.vocabulary).classes
            output.pred_classes = output.pred_classes.new_tensor(
                self._all_names.class_indices(names[x] for x in output.pred_classes.tolist())
            )
            custom = custom_record(output, self.predictor.scoring, turn, bool(graph.relation_nms))
            records.append([graph.file_name, custom])
        drawing = encode_drawing(self.draw(rgb, graph, output)) if self.settings.pictures else None
        return records, drawing

    def _with_users_keys(self, graph: SceneGraph, record: SceneGraph) -> SceneGraph:
        """Gives a graph and its objects the keys that only their record has, such as track ids."""
        kept = [x for x in record.objects if not self.predictor.given.labels.drops(x.label)]
        objects = graph.objects
        if len(kept) == len(objects):
            pairs = zip(objects, kept, strict=True)
            objects = [replace(found, extras=given.extras) for found, given in pairs]
        return replace(graph, objects=objects, extras=record.extras)

    def _write(self, results: Iterable[_Result], journal: Journal) -> None:
        names = self._names_of_drawings() if self.settings.pictures else []
        with progress(None, "Predicting", total=len(self.requests), unit="file") as bar:
            for result in results:
                number, frame = result.position[0], result.frame
                if result.earlier_line is not None:
                    journal.keep(result.position, result.earlier_line)
                else:
                    self._begin(journal)
                    if result.drawing is not None:
                        name, is_video = names[number]
                        self._folder.save_drawing(result.drawing, name, frame if is_video else None)
                    journal.append(result.position, result.records)
                bar.set_postfix_str("" if frame is None else f"frame {frame}", refresh=False)
                bar.update(max(number + (frame is None) - bar.n, 0))

    def _names_of_drawings(self) -> list[tuple[str, bool]]:
        """Lists the name of each request's drawings, and whether it is a folder of frames."""
        names: list[tuple[str, bool]] = []
        last: Request | None = None
        for request in self.requests:
            is_same_video = last and last.path == request.path and last.frame != request.frame
            if is_same_video and request.is_video:
                names.append(names[-1])
            else:
                names.append((self._folder.reserve_name(request.path.stem), request.is_video))
            last = request
        return names

    def _begin(self, journal: Journal) -> None:
        """Clears an earlier run away, which waits until there is a first result to replace it."""
        if not self._has_begun:
            self._has_begun = True
            self._folder.begin(self.describe())
            journal.start()

    def _read(
        self, request: Request, given: GivenObjects | None, reports: bool
    ) -> Iterator[tuple[int | None, np.ndarray | None]]:
        """Yields a request's frames. An absent image that nothing would look at is None."""
        is_shown = self.settings.pictures or self._writes_custom
        can_do_without = not (self.needs_image(request, given) or request.path.exists())
        if can_do_without and not is_shown:
            yield request.frame, None
            return
        try:
            yield from request.read(self.settings.frame_step, self._player)
        except InputError as error:
            if reports:
                remedy = "; with --no-pictures this model needs no image file"
                logger.error("%s%s", error, remedy * (can_do_without and not self._writes_custom))
                self.num_failed += 1

    def _export(self, journal: Journal) -> None:
        folder, settings = self._folder.path, self.settings
        self._folder.make_room_for_exports()
        for name in settings.exports:
            if name in EXPORTS:
                EXPORTS[name](finished_graphs(self.graphs_file), folder)
        if self._writes_custom:
            write_custom_prediction(folder, self._custom_lines, self._all_names)
        if settings.pictures and settings.gallery_size:
            size = min(settings.gallery_size, len(journal))
            graphs = finished_graphs(self.graphs_file)
            pictures = with_pixels(graphs, self.requests, settings.frame_step, journal.earlier)
            shown = progress(islice(pictures, size), "Writing the gallery", total=size)
            write_gallery(folder / GALLERY, shown, total=self.num_graphs)

    @cached_property
    def _all_names(self) -> Vocabulary:
        """The model's names, and then any others that the run's objects may have."""
        labels = self.predictor.given.labels
        others = [*self._checked.labels, *(self._finder.classes if self._finder else ())]
        names = dict.fromkeys(map(labels.renamed, others) if labels.takes_any_label else ())
        return self.predictor.vocabulary.union(Vocabulary(tuple(names), ()))


def _is_our_turn(turn: int) -> bool:
    return turn % comm.get_world_size() == comm.get_rank()
