"""Does the work that all formats share: finds images, fills in their sizes and numbers labels."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sgg_d2.data.annotations import Annotations, Record, count_names, make_record, renumber
from sgg_d2.data.corrections import Corrections
from sgg_d2.data.findings import Dropped, Finding, Findings, Suspicious
from sgg_d2.data.formats.base import Format, NameList, Part, Reading
from sgg_d2.data.formats.image_finder import ImageFinder
from sgg_d2.data.formats.scene import Scene, single_spaced
from sgg_d2.data.images import read_image_size, read_picture_size
from sgg_d2.data.records import PackedRecords, Packer
from sgg_d2.data.survey import Survey, refuse
from sgg_d2.errors import (
    MAX_OBJECTS_PER_RECORD,
    MAX_PIXELS,
    InputError,
    abridged,
    check_limit,
    located,
)
from sgg_d2.structures import SceneGraph, Vocabulary
from sgg_d2.structures.vocabulary import NameIndex, common_spellings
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
        class_names, image_files, box_format, coco_annotations: see `open_dataset`.
        corrections: what to change in every record as it is read.
        needs_predicates: see `Reading`.
    """

    format: Format
    parts: list[Part]
    images: Path | None = None
    names: Path | None = None
    findings: Findings = field(default_factory=Findings)
    class_names: Mapping[int, str] | None = None
    image_files: Sequence[Path] = ()
    box_format: str | None = None
    coco_annotations: Path | None = None
    corrections: Corrections | None = None
    needs_predicates: bool = True

    def __post_init__(self) -> None:
        self.classes, self.predicates = NameList(self.findings), NameList(self.findings)

    @property
    def name(self) -> str:
        """The annotation files, for messages."""
        return abridged(dict.fromkeys(part.path for part in self.parts))

    def scenes(self, part: Part, *, require_images: bool = False) -> Iterator[Scene]:
        """Yields the scenes of a split, with their images' paths and, where known, their sizes.

        Args:
            part: one of `parts`.
            require_images: whether an absent image is an error if no size is stated for it.
        """
        reading = self._reading(part)
        scenes = self._complete(self.format.read(reading), reading, require_images)
        return self.corrections.apply(scenes, self.findings) if self.corrections else scenes

    def scenes_in_pixels(
        self, *, require_images: bool = False, keep_unreadable: bool = False
    ) -> Iterator[Scene]:
        """Yields the scenes of all parts, but none whose boxes are fractions of an absent image.

        With `keep_unreadable`, one whose image is there but damaged comes without its objects.
        """
        for part in self.parts:
            for scene in self.scenes(part, require_images=require_images):
                if scene.lacks:
                    raise InputError(scene.lacks)
                if scene.in_fractions and keep_unreadable and os.path.exists(scene.file_name):
                    scene.graph.objects, scene.graph.relations = [], []
                    yield scene
                elif scene.in_fractions:
                    self.findings.note(Dropped.IMAGE_WITHOUT_SIZE, scene.file_name)
                else:
                    yield scene

    def has_images(self, part: Part) -> bool:
        """Returns whether a split lists any image. Looking adds nothing to `findings`."""
        aside = replace(self, findings=Findings())
        return next(self.format.read(aside._reading(part)), None) is not None

    def annotations(self, *, require_images: bool = True, strict: bool = False) -> Annotations:
        """Reads and surveys all parts. Declared names come first, and then others, sorted.

        Args:
            require_images: as for `scenes`.
            strict: whether a problem that would spoil a result is an error, or a warning.
        """
        survey = Survey(self.findings)
        if self.format.read_table and len(self.parts) == 1 and not self.corrections:
            whole = self.format.read_table(reading := self._reading(self.parts[0]))
            scenes = self._complete(whole.scenes, reading, require_images)
            records = PackedRecords.of(map(_header, scenes), whole.table)
            classes = list(map(single_spaced, whole.names.classes))
            predicates = list(map(single_spaced, whole.names.predicates))
            survey.add_records(records)
        else:
            scenes = survey.watch(self.scenes_in_pixels(require_images=require_images))
            records, classes, predicates = _pack(scenes)
        used = count_names(classes, records.table.labels)
        used_predicates = count_names(predicates, records.table.relations[:, 2])
        vocabulary = self.vocabulary(used, used_predicates)
        self.conclude(survey, strict)
        annotations = renumber(records, classes, predicates, vocabulary)
        if Suspicious.SIMILAR_NAMES in self.findings.counts:
            as_spelt = Vocabulary(tuple(used), tuple(used_predicates))
            annotations.as_spelt = renumber(records, classes, predicates, as_spelt)
        return annotations

    def vocabulary(self, classes: Mapping[str, int], predicates: Mapping[str, int]) -> Vocabulary:
        """Returns the names of what was read, and notes those that are the same by `fold`.

        Names that the files list stay as they are. Of other equal names the commonest is kept.

        Args:
            classes, predicates: how often each spelling is used.
        """
        kept, similar = [], []
        for used, declared in ((classes, self.classes.names), (predicates, self.predicates.names)):
            first = common_spellings(dict.fromkeys(declared, 1))
            similar += [(other, name) for name, other in first.items() if other != name]
            index = NameIndex(declared)
            unlisted = {name: count for name, count in used.items() if index.get(name) is None}
            kept.append((*declared, *sorted(set(common_spellings(unlisted).values()))))
        vocabulary = Vocabulary(*kept)
        merged = vocabulary.respellings(Vocabulary(tuple(classes), tuple(predicates)))
        self.findings.note_names(Suspicious.NAMES_KEPT_APART, similar, "and")
        self.findings.note_names(Suspicious.SIMILAR_NAMES, merged.items(), "as")
        return vocabulary

    def conclude(self, survey: Survey, strict: bool, quiet_about: Collection[Finding] = ()) -> None:
        """Warns of the findings, and then of the survey's problems, which `strict` makes errors."""
        problems = survey.conclude()
        explained = (Suspicious.FRACTIONAL_BOX, Suspicious.BOX_OUTSIDE_IMAGE) if problems else ()
        self.findings.log([*quiet_about, *explained])
        if strict:
            refuse(self.name, problems)
        for problem in problems:
            logger.warning("%s: %s.", self.name, problem)

    def nothing_read(self) -> InputError:
        """Returns the error that explains why reading gave no image to work with."""
        for kind in (Suspicious.MISSING_IMAGE, Dropped.IMAGE_WITHOUT_SIZE):
            if example := self.findings.examples.get(kind):
                return InputError(
                    f"the images are absent, such as {example}; name their folder as PATH@FOLDER, "
                    "or with --images"
                )
        return InputError(f"{self.name}: has no images")

    def warn_of_losses(self) -> None:
        """Logs a warning for each kind of thing that was dropped or is odd."""
        self.findings.log()

    def _reading(self, part: Part) -> Reading:
        split = part.split if part.is_within_file else None
        finder = ImageFinder(
            self.format, part.path, part.split, self.images, self.image_files, self.findings
        )
        return Reading(
            part.path,
            split,
            self.names or part.folder,
            self.findings,
            self.classes,
            self.predicates,
            find_image=finder.find,
            images=self.images,
            image_files=self.image_files,
            class_names=self.class_names,
            box_format=self.box_format,
            coco_annotations=self.coco_annotations,
            needs_predicates=self.needs_predicates,
        )

    def _complete(
        self, scenes: Iterable[Scene], reading: Reading, required: bool
    ) -> Iterator[Scene]:
        for scene in progress(scenes, f"Reading {reading.path.name}", unit="image"):
            with located(scene.place):
                name = checks.as_file_name(scene.file_name, "the image's name")
                scene.named_as = name
                scene.graph.file_name = name if scene.is_found else reading.find_image(name)
                check_limit(len(scene.graph.objects), MAX_OBJECTS_PER_RECORD, "objects")
                if (size := scene.size) is None or scene.in_fractions:
                    _measure(scene, required)
                else:
                    check_limit(size[0] * size[1], MAX_PIXELS, "pixels")
                    _turn_sideways_size(scene, *size)
            scene.tidy_names()
            for kind in scene.notes:
                self.findings.note(kind, scene.place)
            yield scene


def _turn_sideways_size(scene: Scene, width: int, height: int) -> None:
    """Corrects a size that was taken before EXIF rotation, if the boxes prove that it was."""
    if _fits_only_turned(scene, width, height):
        if read_image_size(scene.file_name) == (height, width):
            scene.graph.width, scene.graph.height = height, width
            scene.notes.append(Suspicious.SIDEWAYS_SIZE)
        else:
            scene.notes.append(Suspicious.BOXES_OF_STORED_PIXELS)


def _fits_only_turned(scene: Scene, width: int, height: int) -> bool:
    """Says whether EXIF turns the image between this size and another, which alone fits."""
    graph = scene.graph
    right = max([item.box[2] for item in graph.objects], default=0) - 1
    bottom = max([item.box[3] for item in graph.objects], default=0) - 1
    if graph.exif and (right > width or bottom > height) and right <= height and bottom <= width:
        with suppress(InputError):  # Whatever needs the image reports that.
            sizes = {read_image_size(scene.file_name, exif) for exif in (False, True)}
            return sizes == {(width, height), (height, width)}
    return False


def _measure(scene: Scene, required: bool) -> None:
    """Takes a scene's size from its image file, and scales fractional boxes to pixels."""
    graph = scene.graph
    try:
        width, height = scene.size or read_picture_size(scene.file_name, graph.exif)
    except InputError as error:
        if not required:
            return
        hint = "" if os.path.exists(scene.file_name) else "; name the images' folder as PATH@FOLDER"
        raise InputError(f"{error}{hint}") from None
    graph.width, graph.height = graph.width or width, graph.height or height
    if not scene.in_fractions and _fits_only_turned(scene, width, height):
        scene.notes.append(Suspicious.BOXES_OF_STORED_PIXELS)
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
                near = [key for key in item.extras or () if checks.meant_key(key, ["label"])]
                raise InputError(
                    f"{scene.place}: object {position}: a data set needs a 'label' on every object"
                    + "".join(f"; rename its {key!r}" for key in near[:1])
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
    if graph.frame is not None:
        header["frame"] = graph.frame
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
