"""Scores a file of any model's predictions, one record at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from sgg_d2.data.annotations import Record
from sgg_d2.data.formats.scene import Scene
from sgg_d2.data.records import headers_of
from sgg_d2.errors import InputError, abridged, located
from sgg_d2.evaluation import open_images
from sgg_d2.evaluation import prediction_checks as checks
from sgg_d2.evaluation.detection import DetectionAP
from sgg_d2.evaluation.ground_truth import Benchmark, GrowingVocabulary, ImageIndex
from sgg_d2.evaluation.listing import Listing
from sgg_d2.evaluation.prediction_files import PredictionFile, is_other_image, picture_path
from sgg_d2.evaluation.report import RELATION_NMS, ScoreReport
from sgg_d2.structures import SceneGraph
from sgg_d2.utils.files import PathLike


def score_predictions(
    benchmark: Benchmark,
    predictions: PathLike,
    *,
    with_open_images: bool = False,
    class_names: Mapping[int, str] | None = None,
) -> ScoreReport:
    """Scores a file of predicted scene graphs against a benchmark's annotations.

    An annotated image without a record scores zero, and a record of an unknown image is ignored.

    Args:
        benchmark: the ground truth and the task.
        predictions: a file in any format, with a record for each image.
        with_open_images: whether to compute the Open Images score too.
        class_names: what class numbers stand for, in predictions that have only those.
    """
    with located(benchmark.source):
        headers = headers_of(benchmark.records)
        index = ImageIndex(picture_path(x["file_name"], x.get("frame")) for x in headers)

    scenes = PredictionFile(predictions, benchmark.records, benchmark.source, class_names)

    def score_file() -> _ScoringPass:
        totals = _ScoringPass(benchmark, index, with_open_images)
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
    return totals.finish()


class _ScoringPass:
    """Accumulates the metrics, counts and warnings of one pass over the predictions."""

    def __init__(self, benchmark: Benchmark, index: ImageIndex, with_open_images: bool) -> None:
        # A copy, which collects the unknown names of this pass alone.
        self._vocabulary = vocabulary = GrowingVocabulary(benchmark.vocabulary)
        self._benchmark, self._index = benchmark, index
        self._recall = benchmark.new_recall()
        self._box_ap = None if benchmark.task.labels_given else DetectionAP(len(vocabulary.classes))
        self._open_images = None
        if with_open_images:
            self._open_images = open_images.OpenImagesScore(len(vocabulary.predicates))
        self._checks = checks.PredictionChecks(benchmark.task)
        self._is_predicted = np.zeros(len(benchmark.records), bool)
        self._num_ignored = self._num_matched_by_ending = 0
        self._relation_nms: Counter[str | None] = Counter()  # The records that state each setting.
        self.first_other_image = ""  # Names a record and an annotated image that only end alike.

    @property
    def is_empty(self) -> bool:
        return not self._is_predicted.any()

    @property
    def _unpredicted(self) -> list[int]:
        return np.flatnonzero(~self._is_predicted).tolist()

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
            self._add_prediction(place, graph, self._benchmark.records[fit.position])
            self._num_matched_by_ending += not fit.is_whole

    def finish(self) -> ScoreReport:
        """Scores the images that have no record as missed, and returns the report."""
        for position in self._unpredicted:
            self._score(SceneGraph(), self._benchmark.records[position])
        figures, protocol = self._recall.compute(), self._benchmark.describe()
        if self._box_ap:
            figures |= self._box_ap.compute()
        if self._open_images:
            figures |= self._open_images.compute()
            protocol["open_images"] = open_images.PROTOCOL
        if any(self._relation_nms):
            protocol[RELATION_NMS] = self._describe_relation_nms()
        warnings = [
            *self._unmatched(),
            *self._checks.warnings(),
            *self._benchmark.warnings(figures),
        ]
        if len(self._relation_nms) > 1:
            warnings.append("the records differ in relation NMS, so the figures mix rankings")
        return ScoreReport(figures, protocol, self._counts(), warnings)

    def _add_prediction(self, place: str, graph: SceneGraph, truth: Record) -> None:
        sides = (graph.width, truth.get("width")), (graph.height, truth.get("height"))
        if any(stated and annotated and stated != annotated for stated, annotated in sides):
            self._checks.note(checks.OTHER_SIZE, place)
        self._relation_nms[graph.relation_nms] += 1
        self._checks.inspect(self._score(graph, truth), place)

    def _score(self, graph: SceneGraph, truth: Record) -> Listing:
        image = Listing.of(graph, truth, self._vocabulary, self._benchmark.task)
        self._recall.update_ranked(image.gt, image.relations, image.objects, image.ranked)
        if self._box_ap:
            is_known = image.detected.labels < self._box_ap.num_classes
            detected = (column[is_known] for column in image.detected)
            self._box_ap.update(image.gt.boxes, image.gt.labels, *detected)
        if self._open_images:
            self._open_images.update(image)
        return image

    def _describe_relation_nms(self) -> str:
        """Says how many records state that relation NMS ranked them, and with which settings."""
        total = self._relation_nms.total()
        return "; ".join(
            f"on, {settings}, in {count} of {total} records"
            for settings, count in self._relation_nms.items()
            if settings
        )

    def _counts(self) -> dict[str, int]:
        return {
            "images_scored": self._recall.num_scored,
            "images_without_relations": self._recall.num_skipped,
            "images_without_predictions": len(self._unpredicted),
            "images_matched_by_path_ending": self._num_matched_by_ending,
            "predictions_for_unknown_images": self._num_ignored,
        }

    def _unmatched(self) -> Iterator[str]:
        """Yields warnings about the images and names that only one of the two files has."""
        if self._unpredicted:
            file_names = (self._index.paths[position] for position in self._unpredicted)
            yield (
                f"no predictions for {len(self._unpredicted)} of {len(self._benchmark.records)} "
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
