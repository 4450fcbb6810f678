"""Goes through a file of predictions, and brings each record together with its annotated image.

What is measured on the two is left to a subclass of `FilePass`, of which each protocol has one.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

import numpy as np

from sgg_d2.data.annotations import Record
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.records import headers_of
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.evaluation import prediction_checks as checks
from sgg_d2.evaluation.ground_truth import Benchmark, GrowingVocabulary, ImageIndex
from sgg_d2.evaluation.listing import Listing
from sgg_d2.evaluation.prediction_files import PredictionFile, is_other_image, picture_path
from sgg_d2.evaluation.report import RELATION_NMS
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import PathLike


class FilePass:
    """Accumulates the counts and warnings of one pass over the predictions.

    Args:
        benchmark: the ground truth.
        index: finds its images by the records' paths.
        inspector: looks at each record for signs of a mistake.
    """

    def __init__(
        self, benchmark: Benchmark, index: ImageIndex, inspector: checks.PredictionChecks
    ) -> None:
        # A copy, which collects the unknown names of this pass alone.
        self._vocabulary = GrowingVocabulary(benchmark.vocabulary)
        self._benchmark, self._index, self._checks = benchmark, index, inspector
        self._is_predicted = np.zeros(len(benchmark.records), bool)
        self._num_ignored = self._num_matched_by_ending = 0
        self._relation_nms: Counter[str | None] = Counter()  # The records that state each setting.
        self.first_other_image = ""  # Names a record and an annotated image that only end alike.

    @property
    def is_empty(self) -> bool:
        return not self._is_predicted.any()

    def add_record(self, number: int, scene: Scene) -> None:
        """Scores the record with this number in the file, or ignores it."""
        graph, place = scene.graph, scene.place
        path = picture_path(scene.file_name, graph.frame)
        fit = self._index.find(path)
        annotated = None if fit.position is None else self._index.paths[fit.position]
        if annotated and not fit.is_whole and is_other_image(scene, annotated):
            self._checks.note(checks.OTHER_IMAGE, place)
            self.first_other_image = self.first_other_image or f"{path} is not {annotated}"
            self._num_ignored += 1
        elif fit.position is None or not self._index.claim(number, fit):
            finding = checks.AMBIGUOUS_IMAGE if fit.is_ambiguous else checks.NO_SUCH_IMAGE
            self._checks.note(finding, place)
            self._num_ignored += 1
        elif not self._is_predicted[fit.position]:  # Otherwise this pass will be discarded.
            self._is_predicted[fit.position] = True
            self._add_prediction(place, graph, fit.position)
            self._num_matched_by_ending += not fit.is_whole

    def _measure(self, image: Listing, position: int) -> None:
        """Adds the metrics of the image at this position in the ground truth."""
        raise NotImplementedError

    def _add_prediction(self, place: str, graph: SceneGraph, position: int) -> None:
        truth = self._benchmark.records[position]
        sides = (graph.width, truth.get("width")), (graph.height, truth.get("height"))
        if any(stated and annotated and stated != annotated for stated, annotated in sides):
            self._checks.note(checks.OTHER_SIZE, place)
        self._relation_nms[graph.relation_nms] += 1
        image = self._listing(graph, truth)
        self._measure(image, position)
        self._checks.inspect(image, place)

    def _listing(self, graph: SceneGraph, truth: Record) -> Listing:
        return Listing.of(graph, truth, self._vocabulary, self._benchmark.task)

    def _measure_unpredicted(self) -> None:
        """Scores the images that have no record as missed."""
        for position in self._unpredicted:
            self._measure(self._listing(SceneGraph(), self._benchmark.records[position]), position)

    @property
    def _unpredicted(self) -> list[int]:
        return np.flatnonzero(~self._is_predicted).tolist()

    def _describe_relation_nms(self) -> dict[str, str]:
        """Says how many records state that relation NMS ranked them, and with which settings."""
        total = self._relation_nms.total()
        text = "; ".join(
            f"on, {settings}, in {count} of {total} records"
            for settings, count in self._relation_nms.items()
            if settings
        )
        return {RELATION_NMS: text} if text else {}

    def _counts(self, num_scored: int) -> dict[str, int]:
        return {
            "images_scored": num_scored,
            "images_without_relations": len(self._benchmark.records) - num_scored,
            "images_without_predictions": len(self._unpredicted),
            "images_matched_by_path_ending": self._num_matched_by_ending,
            "predictions_for_unknown_images": self._num_ignored,
        }

    def _warnings(self, figures: dict[str, float], missed: list[int]) -> list[str]:
        """Lists all reasons why `figures` may mislead. The `missed` images have no record."""
        warnings = [
            *self._unmatched(missed),
            *self._checks.warnings(),
            *self._benchmark.warnings(figures),
        ]
        if len(self._relation_nms) > 1:
            warnings.append("the records differ in relation NMS, so the figures mix rankings")
        return warnings

    def _unmatched(self, missed: list[int]) -> Iterator[str]:
        """Yields warnings about the images and names that only one of the two files has."""
        if missed:
            file_names = (self._index.paths[position] for position in missed)
            yield (
                f"no predictions for {len(missed)} of {len(self._benchmark.records)} "
                f"images, whose relations count as missed: {abridged(file_names, 3)}"
            )
        names = self._vocabulary
        if respelt := names.class_numbers.respelt | names.predicate_numbers.respelt:
            listed = abridged((f"{name!r} as {other!r}" for name, other in respelt.items()), 50)
            yield f"names that differ only in case or the like are read as one: {listed}"
        for kind, unknown in (
            ("classes", self._vocabulary.class_numbers.unknown()),
            ("predicates", self._vocabulary.predicate_numbers.unknown()),
        ):
            if unknown:
                yield (
                    f"{kind} that the annotations lack find nothing but use up ranks: "
                    f"{abridged(map(repr, unknown))}"
                )


_Pass = TypeVar("_Pass", bound=FilePass)


def pass_over(
    predictions: PathLike,
    benchmark: Benchmark,
    new_pass: Callable[[ImageIndex], _Pass],
    class_names: Mapping[int, str] | None = None,
) -> _Pass:
    """Gives every record of a file to a pass, and returns that pass.

    Args:
        predictions: a file in any format, with a record for each image.
        benchmark: the ground truth.
        new_pass: makes an empty pass from the index of the annotated images.
        class_names: what class numbers stand for, in predictions that have only those.
    """
    with located(benchmark.source):
        headers = headers_of(benchmark.records)
        index = ImageIndex(picture_path(x["file_name"], x.get("frame")) for x in headers)

    scenes = PredictionFile(predictions, benchmark.records, benchmark.source, class_names)

    def score_file() -> _Pass:
        totals = new_pass(index)
        for number, scene in enumerate(scenes):
            with located(scene.place):
                totals.add_record(number, scene)
        return totals

    totals = score_file()
    if tie := index.first_tie():
        image, *numbers = tie
        first, second = (next(islice(scenes, at, None)).place for at in numbers)
        raise InputError(f"{second}: is a second record for {image}, after {first}")
    if index.was_misled:  # Sums cannot forget an image, but now the index knows every record.
        totals = score_file()
    if totals.is_empty:
        hint = f"; {totals.first_other_image}" if totals.first_other_image else ""
        raise InputError(f"{predictions}: has no record for any image of {benchmark.source}{hint}")
    return totals
