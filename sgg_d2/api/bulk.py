"""Predicts on many images and videos, into a folder."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count, islice
from pathlib import Path

import numpy as np

from sgg_d2.api.custom_prediction import custom_record, write_custom_prediction
from sgg_d2.api.inputs import Request
from sgg_d2.api.journal import Journal
from sgg_d2.api.predictor import GivenObjects, SceneGraphPredictor, Selection
from sgg_d2.data.images import read_orientation
from sgg_d2.errors import InputError, located, unknown_name
from sgg_d2.export import EXPORTS
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import atomic_path, parse_json, read_json, write_json
from sgg_d2.utils.progress import progress
from sgg_d2.visualization import draw_scene_graph, write_gallery

logger = logging.getLogger(__name__)

CUSTOM_PREDICTION = "custom-prediction"


@dataclass(frozen=True)
class RunSettings:
    """
    Attributes:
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
        for name in self.exports:
            if name not in (known := [*EXPORTS, CUSTOM_PREDICTION]):
                raise unknown_name("export", name, known)


class FolderRun:
    """Writes graphs.jsonl as results come, and at the end the gallery and the exports.

    All boxes and labels are checked first. A file that cannot be read is logged and skipped.
    """

    def __init__(
        self,
        predictor: SceneGraphPredictor,
        requests: Sequence[Request],
        folder: Path,
        settings: RunSettings | None = None,
    ) -> None:
        self.predictor, self.requests, self.folder = predictor, requests, folder
        self.settings = settings or RunSettings()
        self.graphs_file = folder / "graphs.jsonl"
        self._custom_lines = folder / ".custom_prediction.jsonl"
        self._writes_custom = CUSTOM_PREDICTION in self.settings.exports
        self._taken_names: set[str] = set()
        self.num_graphs = self.num_failed = 0
        self._given = [self._check(request) for request in requests]

    def run(self, resume: bool = False) -> None:
        """With `resume`, the pictures that graphs.jsonl already has are not done again."""
        description = self._describe()
        if resume and (self.folder / "run.json").exists():
            self._check_same_run(description)
        is_described = False
        journal = Journal([self.graphs_file] + [self._custom_lines] * self._writes_custom, resume)
        work = zip(self.requests, self._given, strict=True)
        with progress(None, "Predicting", total=len(self.requests), unit="file") as bar:
            for request, given in work:
                for frame in self._predict(request, given, journal):
                    if not is_described:  # Only now has an earlier run been replaced.
                        write_json(self.folder / "run.json", description)
                        is_described = True
                    bar.set_postfix_str("" if frame is None else f"frame {frame}", refresh=False)
                    bar.update(0)
                bar.update()
        self.num_graphs = len(journal)
        if not self.num_graphs:
            raise InputError("no image could be read")
        journal.finish()
        self._export()

    def _check(self, request: Request) -> GivenObjects | None:
        with located(request.place):
            if request.is_video and self._writes_custom:
                raise InputError(f"the {CUSTOM_PREDICTION} export has no place for video frames")
            if request.given is None:
                return self.predictor.check_given(None, None)
            objects = request.given.objects
            return self.predictor.check_given([x.box for x in objects], [x.label for x in objects])

    def _predict(
        self, request: Request, given: GivenObjects | None, journal: Journal
    ) -> Iterator[int | None]:
        """Yields the frame number after each new result."""
        name, file_name = self._unused_name(request.path.stem), str(request.path)
        if not request.is_video and journal.has(file_name, None):
            return
        for frame, rgb in self._read(request):
            if frame is not None and journal.has(file_name, frame):
                continue
            instances = self.predictor.run(rgb, given)
            graph = self.predictor.to_graph(instances, given, self.settings.selection)
            graph = replace(graph, file_name=file_name, exif=request.exif, frame=frame)
            if self.settings.pictures:
                picture = f"{name}.png" if frame is None else f"{name}/{frame:06d}.png"
                with atomic_path(self.folder / "pictures" / picture) as partial:
                    draw_scene_graph(rgb, graph).save(partial, compress_level=3)
            records: list[object] = [graph.to_dict()]
            if self._writes_custom:
                turn = read_orientation(request.path) if request.exif else 1
                records.append([file_name, custom_record(instances, self.predictor.scoring, turn)])
            journal.append(*records)
            yield frame

    def _read(self, request: Request) -> Iterator[tuple[int | None, np.ndarray]]:
        try:
            yield from request.read(self.settings.frame_step)
        except InputError as error:
            logger.error("%s", error)
            self.num_failed += 1

    def _unused_name(self, stem: str) -> str:
        """Files in different folders may share a name, and some file systems ignore case."""
        stem = stem[:60]  # Leaves room within 255 bytes for a number and the suffix.
        candidates = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
        name = next(name for name in candidates if name.casefold() not in self._taken_names)
        self._taken_names.add(name.casefold())
        return name

    def _export(self) -> None:
        for name in self.settings.exports:
            if name in EXPORTS:
                EXPORTS[name](self._graphs(), self.folder)
        if self._writes_custom:
            write_custom_prediction(self.folder, self._custom_lines, self.predictor.vocabulary)
        self._custom_lines.unlink(missing_ok=True)
        if self.settings.pictures and self.settings.gallery_size:
            size = min(self.settings.gallery_size, self.num_graphs)
            shown = progress(islice(self._illustrated(), size), "Writing the gallery", total=size)
            write_gallery(self.folder / "gallery.html", shown, total=self.num_graphs)

    def _graphs(self) -> Iterator[SceneGraph]:
        with open(self.graphs_file, encoding="utf-8") as file:
            yield from (SceneGraph.from_dict(parse_json(line)) for line in file)

    def _illustrated(self) -> Iterator[tuple[np.ndarray, SceneGraph]]:
        """The graphs with their pixels. They are in input order, less those that failed."""
        graphs = self._graphs()
        graph = next(graphs, None)
        for request in self.requests:
            if graph is None or graph.file_name != str(request.path):
                continue
            with suppress(InputError):  # Reported when it was first read.
                for frame, rgb in request.read(self.settings.frame_step):
                    if graph is not None and (graph.file_name, graph.frame) == (
                        str(request.path),
                        frame,
                    ):
                        yield rgb, graph
                        graph = next(graphs, None)

    def _describe(self) -> dict[str, object]:
        """What must stay the same for a resumed run's graphs to be of one kind."""
        weights = hashlib.sha256()
        for value in self.predictor.model.roi_heads.relation.state_dict().values():
            weights.update(value.flatten()[:1024].cpu().numpy().tobytes())
        cfg = self.predictor.cfg.clone()
        del cfg.MODEL["WEIGHTS"], cfg.MODEL["DEVICE"]
        return asdict(self.settings.selection) | {
            "weights": weights.hexdigest()[:16],
            "scoring": self.predictor.scoring,
            "config": hashlib.sha256(cfg.dump().encode()).hexdigest()[:16],
            "frame_step": self.settings.frame_step,
            "given_boxes": any(given is not None for given in self._given),
        }

    def _check_same_run(self, description: dict[str, object]) -> None:
        earlier = read_json(self.folder / "run.json")
        if changed := [key for key, value in description.items() if earlier.get(key) != value]:
            raise InputError(
                f"{self.folder}: was begun with other {', '.join(changed)}; "
                "use the same, or start anew without --resume"
            )
