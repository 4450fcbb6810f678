"""Scores a file of any model's predictions, one record at a time."""

from collections.abc import Mapping
from functools import partial

from sgg_d2.evaluation import open_images
from sgg_d2.evaluation.detection import DetectionAP
from sgg_d2.evaluation.file_pass import FilePass, pass_over
from sgg_d2.evaluation.ground_truth import Benchmark, ImageIndex
from sgg_d2.evaluation.listing import Listing
from sgg_d2.evaluation.prediction_checks import PredictionChecks
from sgg_d2.evaluation.report import ScoreReport
from sgg_d2.structures import Task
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

    A record belongs to the one image whose path has the longest ending in common with its own,
    down to the bare name. Files that show different pictures, or paths in the folders of two
    splits, never match. Two records that fit one image equally well are an error.

    Where boxes are given, a record may list them in any order, with corners up to a pixel off, and
    in PredCls without labels. Any other object draws a warning, and is matched by overlap. A
    triplet with an unknown name finds nothing, but still takes its rank.

    Args:
        benchmark: the ground truth and the task.
        predictions: a file in any format, with a record for each image.
        with_open_images: whether to compute the Open Images score too.
        class_names: what class numbers stand for, in predictions that have only those.
    """
    new_pass = partial(ScoringPass, benchmark, with_open_images=with_open_images)
    return pass_over(predictions, benchmark, new_pass, class_names).finish()


class ScoringPass(FilePass):
    """Accumulates the recalls, and any box AP, object accuracy and Open Images score."""

    def __init__(self, benchmark: Benchmark, index: ImageIndex, with_open_images: bool) -> None:
        super().__init__(benchmark, index, PredictionChecks(benchmark.task, benchmark.cutoffs))
        vocabulary = benchmark.vocabulary
        self._recall = benchmark.new_recall()
        self._box_ap = None if benchmark.task.labels_given else DetectionAP(len(vocabulary.classes))
        self._num_right_labels = self._num_given_boxes = 0  # These count only in SGCls.
        self._open_images = None
        if with_open_images:
            self._open_images = open_images.OpenImagesScore(len(vocabulary.predicates))

    def finish(self) -> ScoreReport:
        """Scores the images that have no record as missed, and returns the report."""
        self._measure_unpredicted()
        figures, protocol = self._recall.compute(), self._benchmark.describe()
        if self._box_ap:
            figures |= self._box_ap.compute()
        if self._num_given_boxes:
            figures["accuracy"] = 100 * self._num_right_labels / self._num_given_boxes
            protocol["accuracy"] = "annotated boxes with the right label; one left out is wrong"
        if self._open_images:
            figures |= self._open_images.compute()
            protocol["open_images"] = open_images.PROTOCOL
        protocol |= self._describe_relation_nms()
        counts = self._counts(self._recall.num_scored)
        return ScoreReport(figures, protocol, counts, self._warnings(figures, self._unpredicted))

    def _measure(self, image: Listing, position: int) -> None:
        self._recall.update_ranked(image.gt, image.relations, image.objects, image.ranked)
        if self._box_ap:
            is_known = image.detected.labels < self._box_ap.num_classes
            detected = (column[is_known] for column in image.detected)
            self._box_ap.update(image.gt.boxes, image.gt.labels, *detected)
        if self._benchmark.task is Task.SGCLS:
            self._num_right_labels += image.count_right_labels()
            self._num_given_boxes += len(image.gt.labels)
        if self._open_images:
            self._open_images.update(image)
