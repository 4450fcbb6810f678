"""Scores files of any model's predictions as `sgg-d2 score` does, and makes rows of them."""

import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np

from sgg_d2.compare.cells import Caveat
from sgg_d2.compare.names import LISTED, VRD, split_name
from sgg_d2.compare.resampling import ComparedRecall, count_predicates
from sgg_d2.compare.tables import Layout, Row, average_runs
from sgg_d2.data.counting import count_related_images
from sgg_d2.data.name_lists import read_names
from sgg_d2.errors import InputError, abridged
from sgg_d2.evaluation import matching
from sgg_d2.evaluation.bootstrap import draw_resamples
from sgg_d2.evaluation.file_pass import FilePass, pass_over
from sgg_d2.evaluation.ground_truth import Benchmark, ImageIndex
from sgg_d2.evaluation.listing import Listing
from sgg_d2.evaluation.prediction_checks import PredictionChecks
from sgg_d2.evaluation.report import RELATION_NMS
from sgg_d2.evaluation.vrd import VRDBenchmark
from sgg_d2.evaluation.vrd_report import figures_at
from sgg_d2.structures import Vocabulary
from sgg_d2.utils.files import PathLike
from sgg_d2.utils.progress import progress

logger = logging.getLogger(__name__)

_STRAY_SHARE = 0.01
_UNEQUAL_K = (
    "The files differ in k, the number of predicates a pair, and a larger one finds more; "
    "--predicates-per-pair cuts all to the same."
)

ClassNames = Mapping[int, str] | None


@dataclass(frozen=True)
class Predictions:
    """Files of predictions to compare, and how they are scored. The options are those of `score`.

    Attributes:
        files: in any format, each optionally as NAME=FILE. Those of one name, such as the seeds
            of a model, are averaged.
        task: "predcls", "sgcls" or "sgdet", or "vrd" for the protocol of Lu et al. Beside
            checkpoints or configs of one task, it is theirs by default.
        training: annotations that decide the zero-shot triplets, and head, middle and tail.
        zero_shot: a JSON list of name triplets, which are the zero-shot ones instead.
        names: a file of all class and predicate names, if the test set has only some. Beside
            checkpoints or configs, theirs are taken by default.
        classes: what class numbers stand for, in files that have only those.
        predicates_per_pair, by_rows: for VRD's protocol, as in `VRDBenchmark.score`.
    """

    files: Sequence[str]
    task: str | None = None
    training: Sequence[PathLike] = ()
    zero_shot: PathLike | None = None
    names: PathLike | None = None
    classes: str | None = None
    predicates_per_pair: int | None = None
    by_rows: bool = False

    def __post_init__(self) -> None:
        if given := [name for name, value in vars(self).items() if value and not self.files]:
            flag = "protocol" if self.task == VRD else given[0].replace("_", "-")
            raise InputError(f"--{flag} is for --predictions, and none are given")
        if self.task != VRD and (self.predicates_per_pair or self.by_rows):
            raise InputError("--predicates-per-pair and --by-rows need --protocol vrd")
        runs = Counter((name, os.path.realpath(file)) for name, file in self.named())
        if twice := [file for (_, file), count in runs.items() if count > 1]:
            raise InputError(f"{twice[0]}: is named twice, so it would count as two runs")

    @property
    def inputs(self) -> list[PathLike | None]:
        """Every file that scoring them reads, apart from the test set."""
        files = [file for _, file in self.named()]
        return [*files, *self.training, self.zero_shot, self.names, self.classes]

    def named(self) -> list[tuple[str, str]]:
        """Returns each file's name and path. One without a name is called by its stem or path."""
        given = [(name, os.path.expanduser(file)) for name, file in map(split_name, self.files)]
        alike = Counter(name or Path(file).stem for name, file in given)
        return [
            (name or (Path(file).stem if alike[Path(file).stem] == 1 else file), file)
            for name, file in given
        ]


@dataclass(frozen=True)
class ScoredFiles:
    """What files of predictions add to a report.

    Attributes:
        rows: one for each name.
        notes: for under the tables, the rules by which the files were scored.
        warnings: every warning of `score`, after the files that it is about.
        num_images: how many test images have relations.
    """

    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    num_images: int = 0


def score_files(
    predictions: Predictions,
    test: str,
    layout: Layout,
    num_resamples: int,
    vocabulary: Vocabulary | None = None,
) -> ScoredFiles:
    """Scores each file once, and logs what `score` would warn of.

    Args:
        predictions: with a task.
        test: the path of the annotations.
        vocabulary: the names of the checkpoints that stand in the same tables, if any do.
    """
    benchmark = _read_benchmark(predictions, test, layout, vocabulary)
    classes = read_names(predictions.classes, "classes") if predictions.classes else None
    num_images = count_related_images(benchmark.records)
    weights = draw_resamples(num_images, num_resamples)
    rows, files_by_warning = [], defaultdict(list)
    for name, file in progress(predictions.named(), "Scoring", unit="file"):
        if isinstance(benchmark, VRDBenchmark):
            row, warnings = _score_by_vrd(name, file, benchmark, classes, predictions, weights)
        else:
            new_pass = partial(_RecallPass, benchmark, layout=layout)
            row, warnings = pass_over(file, benchmark, new_pass, classes).finish(name, weights)
        rows.append(row)
        for warning in warnings:
            files_by_warning[warning].append(file)
    _check_same_options(rows)
    warnings = [
        f"{abridged(dict.fromkeys(x), 20)}: {text}." for text, x in files_by_warning.items()
    ]
    notes = [_describe(benchmark)]
    if predictions.task == VRD and len({row.options[0] for row in rows}) > 1:
        notes.append(_UNEQUAL_K)
    for warning in [*warnings, *notes[1:]]:
        logger.warning("%s", warning)
    return ScoredFiles(average_runs(rows), notes, warnings, num_images)


def _read_benchmark(
    predictions: Predictions, test: str, layout: Layout, vocabulary: Vocabulary | None
) -> Benchmark:
    """Reads the ground truth. Its mean recalls are over the same predicates as the checkpoints'."""
    task, names = str(predictions.task), predictions.names
    unseen = predictions.training, predictions.zero_shot
    if task == VRD:
        return VRDBenchmark(test, *unseen, names, cutoffs=layout.cutoffs)
    benchmark = Benchmark(test, task, *unseen, names or vocabulary, cutoffs=layout.measured_cutoffs)
    if vocabulary and (differing := {*vocabulary.predicates} ^ {*benchmark.vocabulary.predicates}):
        raise InputError(
            "with this --training or --names the files have other predicates than the models, so "
            "their mean recalls cannot be compared; only one side has "
            + abridged(map(repr, sorted(differing)))
        )
    return benchmark


def _describe(benchmark: Benchmark) -> str:
    rules = benchmark.describe()
    titles = {"mean_recall": "Mean recall", "zero_shot": "Zero-shot", "groups": "Head and tail"}
    stated = (f"{title}: {rules[key]}." for key, title in titles.items() if key in rules)
    return " ".join(["Files are scored as by sgg-d2 score.", *stated])


def _check_same_options(rows: Sequence[Row]) -> None:
    first_of_name: dict[str, Row] = {}
    for row in rows:
        if differing := {*first_of_name.setdefault(row.model, row).options} ^ {*row.options}:
            raise InputError(
                f"the files named {row.model!r} differ in {' and '.join(sorted(differing))}, so "
                "they cannot be averaged; give them different names"
            )


class _RecallPass(FilePass):
    """Keeps each image's recalls, and how far down the file's lists can be trusted."""

    def __init__(self, benchmark: Benchmark, index: ImageIndex, layout: Layout) -> None:
        super().__init__(benchmark, index, PredictionChecks(benchmark.task, sorted(layout.cutoffs)))
        self._recall = cast(ComparedRecall, benchmark.new_recall(ComparedRecall))
        self._plotted_cutoff = layout.plotted_cutoff
        self._positions: list[int] = []  # In the ground truth, of the images as they were scored.
        # The shortest list of an image whose objects allow a longer one.
        self._fewest_pairs = self._fewest_triplets = math.inf
        self._num_pairs = self._num_second_predicates = 0

    def finish(self, name: str, weights: np.ndarray) -> tuple[Row, list[str]]:
        """Scores the images that have no record as missed, and returns the row and the warnings.

        Args:
            weights: (1 + B, I) as from `draw_resamples`, in the order of the ground truth.
        """
        num_listed = len(self._positions)
        self._measure_unpredicted()
        if len(self._positions) > num_listed:
            self._fewest_pairs = self._fewest_triplets = 0
        weights = weights[:, np.searchsorted(sorted(self._positions), self._positions)]
        figures = self._recall.resampled_figures(weights)
        caveats = {metric: caveat for metric in figures if (caveat := self._caveat_of(metric))}
        for metric, caveat in caveats.items():
            if caveat is Caveat.ONE_PREDICATE:
                figures[metric].fill(np.nan)
        counts = count_predicates(self._benchmark.records, self._benchmark.vocabulary)
        row = Row(
            self._benchmark.task.value,
            name,
            LISTED,
            {metric: values[None] for metric, values in figures.items()},
            ("relation NMS",) if self._describe_relation_nms() else (),
            self._recall.resampled_by_predicate(weights, self._plotted_cutoff, counts),
            caveats,
        )
        return row, self._warnings(self._recall.compute(), self._unpredicted)

    def _measure(self, image: Listing, position: int) -> None:
        if len(image.relations) == 0:
            return
        self._recall.update_ranked(image.gt, image.relations, image.objects, image.ranked)
        self._positions.append(position)
        num_pairs = (matching.places_within_pairs(image.ranked) == 0).sum()
        self._num_pairs += num_pairs
        self._num_second_predicates += matching.are_first_copies(image.ranked).sum() - num_pairs
        possible_pairs = math.perm(len(image.objects.boxes), 2)
        if num_pairs < possible_pairs:
            self._fewest_pairs = min(self._fewest_pairs, num_pairs)
        if len(image.ranked) < possible_pairs * self._recall.num_predicates:
            self._fewest_triplets = min(self._fewest_triplets, len(image.ranked))

    def _caveat_of(self, metric: str) -> Caveat | None:
        is_constrained, cutoff = "ng-" not in metric, int(metric.partition("@")[2])
        # Published files that predict once for each annotated row give a stray pair two.
        has_one = self._num_second_predicates < _STRAY_SHARE * self._num_pairs
        if has_one and not is_constrained and self._recall.num_predicates > 1:
            return Caveat.ONE_PREDICATE
        if self._checks.has_only_annotated_pairs:
            return Caveat.ANNOTATED_PAIRS
        fewest = self._fewest_pairs if is_constrained else self._fewest_triplets
        return Caveat.TOO_FEW if fewest < cutoff else None


def _score_by_vrd(
    name: str,
    file: str,
    benchmark: VRDBenchmark,
    classes: ClassNames,
    options: Predictions,
    weights: np.ndarray,
) -> tuple[Row, list[str]]:
    """Returns a file's row under VRD's protocol, and the warnings."""
    per_pair, by_rows = options.predicates_per_pair, options.by_rows
    report = benchmark.score(
        file, predicates_per_pair=per_pair, by_rows=by_rows, class_names=classes
    )
    cutoff, figures, caveats = benchmark.cutoffs[0], {}, {}
    has_rows = report.totals[f"relationship-R@{cutoff}"] > 0
    were_pairs_given = not math.isnan(report.figures[f"predicate-R@{cutoff}"])
    for metric, figure in figures_at(benchmark.cutoffs).items():
        taken, total = (weights @ x[metric][has_rows] for x in (report.taken, report.totals))
        figures[metric] = 100 * taken[None] / np.where(total > 0, total, np.nan)
        if were_pairs_given and figure.detection != "predicate":
            caveats[metric] = Caveat.ANNOTATED_PAIRS
        elif report.shortest_cut_list < figure.cutoff:
            caveats[metric] = Caveat.TOO_FEW
    # Papers call the number of predicates a pair k.
    remarks = [f"k {report.protocol['predicates_per_pair'].partition(',')[0]}"]
    remarks += ["by rows"] * by_rows + ["relation NMS"] * (RELATION_NMS in report.protocol)
    return Row(VRD, name, LISTED, figures, tuple(remarks), caveats=caveats), report.warnings
