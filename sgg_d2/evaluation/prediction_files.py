"""Reads a file of predictions, in any format, as being about the images of some annotations."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sgg_d2.data.findings import Suspicious
from sgg_d2.data.formats import coco, coco_results, jsonl, open_dataset
from sgg_d2.data.formats.dataset_files import DatasetFiles
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.images import look_alike
from sgg_d2.data.path_endings import PathEndings, ends_with, name_other_splits
from sgg_d2.data.records import Record, headers_of
from sgg_d2.data.survey import Survey
from sgg_d2.data.videos import is_video
from sgg_d2.utils.files import PathLike

# These are harmless in predictions, or `PredictionChecks` words what they mean for the figures.
_USUAL = (
    Suspicious.IMAGE_IN_WORKING_FOLDER,
    Suspicious.IMAGE_FOUND_BY_ENDING,
    Suspicious.REPEATED_OBJECT,
    Suspicious.REPEATED_RELATION,
    Suspicious.FRACTIONAL_BOX,
)


class PredictionFile:
    """The records of a file of predictions, which can be gone through any number of times.

    The first pass surveys them, and ends with an `InputError` if they would spoil a result.

    Args:
        source: anything that `open_dataset` reads.
        annotated: the records of the ground truth. They lend their sizes, and their images to
            formats that have only ids or stems.
        ground_truth: the file of those. If it is COCO, it names the ids of COCO results.
        class_names: what class numbers stand for, in a format that has only those.
    """

    def __init__(
        self,
        source: PathLike,
        annotated: Sequence[Record] = (),
        ground_truth: PathLike | None = None,
        class_names: Mapping[int, str] | None = None,
    ) -> None:
        self._source, self._ground_truth, self._class_names = source, ground_truth, class_names
        self._sizes = {
            record["file_name"]: (record.get("width"), record.get("height"))
            for record in headers_of(annotated)
        }
        self._is_surveyed = False
        self._held: list[Scene] | None = None

    def __iter__(self) -> Iterator[Scene]:
        if self._held is not None:
            return iter(self._held)
        if self._is_surveyed:
            return self._open().scenes_in_pixels()
        self._is_surveyed = True
        if Path(self._source).is_fifo():  # A pipe can be read only once.
            self._held = list(self._surveyed())
        return self._surveyed() if self._held is None else iter(self._held)

    def _open(self) -> DatasetFiles:
        dataset = open_dataset(self._source, class_names=self._class_names, default=jsonl.FORMAT)
        if dataset.format is not jsonl.FORMAT:
            dataset.image_files = list(map(Path, self._sizes))
        if dataset.format is coco_results.FORMAT and os.path.isfile(self._ground_truth or ""):
            truth = open_dataset(str(self._ground_truth))
            if truth.format in (coco.FORMAT, coco.FORMAT_WITH_REL_FILE):
                dataset.coco_annotations = truth.parts[0].path
        return dataset

    def _surveyed(self) -> Iterator[Scene]:
        dataset = self._open()
        survey = Survey(dataset.findings)
        yield from survey.watch(self._with_sizes(dataset.scenes_in_pixels()))
        dataset.conclude(survey, strict=True, quiet_about=_USUAL)

    def _with_sizes(self, scenes: Iterator[Scene]) -> Iterator[Scene]:
        """Gives a record without a size that of its annotated image, to check its boxes against."""
        index = None
        for scene in scenes:
            if not (scene.graph.width or scene.graph.height):
                index = index or PathEndings(self._sizes)
                if (position := index.find(scene.file_name).position) is not None:
                    scene.graph.width, scene.graph.height = self._sizes[index.paths[position]]
            yield scene


def picture_path(file_name: str, frame: int | None) -> str:
    """Returns a path for an image, or for one frame of a video."""
    return f"{file_name}, frame {frame}" if frame is not None and is_video(file_name) else file_name


def is_other_image(scene: Scene, annotated: str) -> bool:
    """Says whether a record is known not to be of an annotated image whose path ends alike."""
    named, found = (scene.named_as or scene.file_name).replace("\\", "/"), scene.file_name
    if os.path.isfile(annotated) and not is_video(annotated):
        if os.path.isfile(named) and os.path.samefile(named, annotated):
            return False
        # A file that only the working folder has says nothing against a name that fits.
        if os.path.isfile(found) and not (found == named and ends_with(annotated, named)):
            return not look_alike(found, annotated)
    return name_other_splits(f"/{named}", annotated)
