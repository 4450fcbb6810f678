"""Does the work that all formats share: finds images, fills in their sizes and numbers labels."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sgg_d2.data.annotations import Annotations, Record, make_record, renumber
from sgg_d2.data.findings import Dropped, Findings, Suspicious
from sgg_d2.data.formats.base import Format, NameList, Part, Reading, Scene, single_spaced
from sgg_d2.data.formats.image_finder import ImageFinder
from sgg_d2.data.images import read_image_size
from sgg_d2.data.records import PackedRecords, Packer
from sgg_d2.errors import (
    MAX_OBJECTS_PER_RECORD,
    MAX_PIXELS,
    InputError,
    abridged,
    check_limit,
    located,
)
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.utils import checks
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)


@dataclass
class DatasetFiles:
    """The annotation files of one data set, as `open_dataset` returns them.

    Attributes:
        format: the format of all the files.
        parts: the splits to read.
        images, names: the folders of the images and the name files, if the user has named them.
        findings: what was dropped or looked suspicious. It grows as the files are read.
        classes, predicates: the names that the files read so far declare.
    """

    format: Format
    parts: list[Part]
    images: Path | None = None
    names: Path | None = None
    findings: Findings = field(default_factory=Findings)
    class_names: Mapping[int, str] | None = None
    image_files: Sequence[Path] = ()

    def __post_init__(self) -> None:
        self.classes, self.predicates = NameList(self.findings), NameList(self.findings)

    def scenes(self, part: Part, *, require_images: bool = False) -> Iterator[Scene]:
        """Yields the scenes of a split, with their images' paths and, where known, their sizes.

        Args:
            part: one of `parts`.
            require_images: whether an absent image is an error if no size is stated for it.
        """
        return self._complete(self.format.read(self._reading(part)), part, require_images)

    def scenes_in_pixels(self, *, require_images: bool = False) -> Iterator[Scene]:
        """Yields the scenes of all parts, but none whose boxes are fractions of an absent image."""
        for part in self.parts:
            for scene in self.scenes(part, require_images=require_images):
                if scene.in_fractions:
                    self.findings.note(Dropped.IMAGE_WITHOUT_SIZE, scene.file_name)
                else:
                    yield scene

    def has_images(self, part: Part) -> bool:
        """Returns whether a split lists any image. Looking adds nothing to `findings`."""
        aside = replace(self, findings=Findings())
        return next(self.format.read(aside._reading(part)), None) is not None

    def annotations(self, *, require_images: bool = True) -> Annotations:
        """Reads all parts. The vocabulary is the declared one, or else the used names, sorted."""
        if self.format.read_table and len(self.parts) == 1:
            whole = self.format.read_table(self._reading(self.parts[0]))
            scenes = self._complete(whole.scenes, self.parts[0], require_images)
            records = PackedRecords.of(map(_header, scenes), whole.table)
            classes = list(map(single_spaced, whole.names.classes))
            predicates = list(map(single_spaced, whole.names.predicates))
        else:
            scenes = self.scenes_in_pixels(require_images=require_images)
            records, classes, predicates = _pack(scenes)
        self.warn_of_losses()
        vocabulary = Vocabulary(
            tuple(self.classes.names or sorted(classes)),
            tuple(self.predicates.names or sorted(predicates)),
        )
        return renumber(records, classes, predicates, vocabulary)

    def nothing_read(self) -> InputError:
        """Returns the error that explains why reading gave no image to work with."""
        for kind in (Suspicious.MISSING_IMAGE, Dropped.IMAGE_WITHOUT_SIZE):
            if example := self.findings.examples.get(kind):
                return InputError(
                    f"the images are absent, such as {example}; name their folder with --images"
                )
        files = dict.fromkeys(part.path for part in self.parts)
        return InputError(f"{abridged(files)}: has no images")

    def warn_of_losses(self) -> None:
        """Logs a warning for each kind of thing that was dropped, and for missing name files."""
        for kind in self.findings.among(Dropped):
            logger.warning("Left out %s", self.findings.describe(kind))
        if Suspicious.MISSING_NAMES in self.findings.counts:
            logger.warning("%s", self.findings.describe(Suspicious.MISSING_NAMES))

    def _reading(self, part: Part) -> Reading:
        split = part.split if part.is_within_file else None
        finder = ImageFinder(self.format, part.path, part.split, self.images)
        shared = self.findings, self.classes, self.predicates
        given = self.images, self.image_files, self.class_names
        return Reading(part.path, split, self.names or part.folder, *shared, finder.find, *given)

    def _complete(self, scenes: Iterable[Scene], part: Part, required: bool) -> Iterator[Scene]:
        finder = ImageFinder(self.format, part.path, part.split, self.images)
        for scene in progress(scenes, f"Reading {part.path.name}", unit="image"):
            with located(scene.place):
                name = checks.as_file_name(scene.file_name, "the image's name")
                scene.graph.file_name = name if scene.is_found else finder.find(name)
                check_limit(len(scene.graph.objects), MAX_OBJECTS_PER_RECORD, "objects")
                if (size := scene.size) is None:
                    _measure(scene, required)
                else:
                    check_limit(size[0] * size[1], MAX_PIXELS, "pixels")
            scene.tidy_names()
            for kind in scene.notes:
                self.findings.note(kind, scene.place)
            yield scene


def _measure(scene: Scene, required: bool) -> None:
    """Takes a scene's size from its image file, and scales fractional boxes to pixels."""
    graph = scene.graph
    try:
        width, height = read_image_size(scene.file_name, graph.exif)
    except InputError as error:
        if not required:
            return
        hint = "" if os.path.exists(scene.file_name) else "; name the images' folder as PATH@FOLDER"
        raise InputError(f"{error}{hint}") from None
    graph.width, graph.height = graph.width or width, graph.height or height
    if scene.in_fractions:
        scene.in_fractions = False
        for position, item in enumerate(graph.objects):
            scaled = zip(item.box, (width, height, width, height), strict=True)
            x1, y1, x2, y2 = (round(fraction * side, 3) for fraction, side in scaled)
            graph.objects[position] = replace(item, box=(x1, y1, x2, y2))


def _pack(scenes: Iterable[Scene]) -> tuple[PackedRecords, list[str], list[str]]:
    """Returns the packed scenes, and their classes and predicates in order of first use."""
    packer = Packer()
    classes: dict[str, int] = {}
    predicates: dict[str, int] = {}
    for scene in scenes:
        graph, labels = scene.graph, []
        for position, item in enumerate(graph.objects):
            if item.label is None:
                raise InputError(
                    f"{scene.place}: object {position}: a data set needs a 'label' on every object"
                )
            labels.append(classes.setdefault(item.label, len(classes)))
        rows = [
            (edge.subject, edge.object, predicates.setdefault(edge.predicate, len(predicates)))
            for edge in graph.relations
        ]
        packer.add(_header(scene) | _texts(graph), [x.box for x in graph.objects], labels, rows)
    return packer.finish(), list(classes), list(predicates)


def _header(scene: Scene) -> Record:
    """Returns the part of a scene's record that `PackedRecords` keeps outside its table."""
    graph = scene.graph
    header = make_record(scene.file_name, scene.image_id, scene.size, [], [], [], exif=graph.exif)
    if scene.crowd:
        positions = range(len(graph.objects))
        header["annotations"] = [{"iscrowd": 1} if at in scene.crowd else {} for at in positions]
    return header | scene.record_extras


def _texts(graph: SceneGraph) -> Record:
    """Returns a graph's captions, sentences and importances, as far as it has any."""
    columns: Record = {
        "captions": graph.captions,
        "sentences": [relation.sentence for relation in graph.relations],
        "importance": [relation.importance for relation in graph.relations],
    }
    return {key: values for key, values in columns.items() if set(values) - {None}}
