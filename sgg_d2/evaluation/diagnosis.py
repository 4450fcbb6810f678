"""Scores a file of predictions, and also finds out where its model is wrong.

All that is added here is at one K and under the graph constraint. An image's *stated* relations
are its first K, less any below a threshold: what `sgg-d2 predict --top-k K --min-score S` lists.
"""

import heapq
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from sgg_d2.data.annotations import Record
from sgg_d2.errors import InputError
from sgg_d2.evaluation.causes import CAUSES, FOUND, PREDICATE, UNLISTED, Outcome, Verdicts, judge
from sgg_d2.evaluation.file_pass import pass_over
from sgg_d2.evaluation.ground_truth import Benchmark, ImageIndex
from sgg_d2.evaluation.listing import Listing
from sgg_d2.evaluation.report import ScoreReport, titled_list
from sgg_d2.evaluation.scoring import ScoringPass
from sgg_d2.evaluation.thresholds import OperatingPoint, ThresholdCurve
from sgg_d2.utils import checks
from sgg_d2.utils.files import PathLike, nan_to_none

NUM_WORST = 24
_FEW_RELATIONS = 100  # On fewer, the 95% interval of a precision can pass 10 points either way.


class PredicateRow(NamedTuple):
    """The figures of one predicate. Shares are in percent, or NaN if they are of nothing.

    Attributes:
        predicate: its name.
        labelled, found: how many annotated relations have it, and how many of those are found.
        recall: found over labelled.
        recall_by_image: its recall averaged over the images that have it, as in mR@K.
        predicted, right: how many stated relations have it, and how many of those are annotated.
        precision: right over predicted.
        causes: how many of its misses have each cause.
    """

    predicate: str
    labelled: int
    found: int
    recall: float
    recall_by_image: float
    predicted: int
    right: int
    precision: float
    causes: dict[str, int]


class Confusion(NamedTuple):
    """How often the model said one thing in place of a relation that it missed.

    Attributes:
        labelled, predicted: the names of the two predicates.
        reversed: whether subject and object are exchanged. The two names are then the same.
        misses: how often.
        also_labelled: how often the pair is annotated with the predicted predicate too. It is
            then the graph constraint that allows only one of the two.
    """

    labelled: str
    predicted: str
    reversed: bool
    misses: int
    also_labelled: int


@dataclass(frozen=True)
class Diagnosis(ScoreReport):
    """A `ScoreReport` that also says where the model is wrong.

    Attributes:
        cutoff: the K of all that follows.
        stated: the precision and recall of the stated relations.
        by_predicate: a row for each annotated or stated predicate, the commonest first.
        confusions: the commonest first.
        curve: the point at each threshold, lowest first. It is empty if a record has no scores.
        target_precision: the share that a threshold was fitted for, if any.
        worst: the annotations and verdicts of the worst images, which have the most misses
            times the share that is missed. The very worst is first.
        classes, predicates: the names of the numbers in `worst`.
    """

    cutoff: int
    stated: OperatingPoint
    by_predicate: list[PredicateRow] = field(repr=False)
    confusions: list[Confusion] = field(repr=False)
    curve: list[OperatingPoint] = field(repr=False)
    target_precision: float | None
    worst: list[tuple[Record, Verdicts]] = field(repr=False)
    classes: list[str] = field(repr=False)
    predicates: list[str] = field(repr=False)

    @property
    def causes(self) -> dict[str, int]:
        """How many misses have each cause."""
        return {cause: sum(row.causes[cause] for row in self.by_predicate) for cause in CAUSES}

    @property
    def fitted(self) -> OperatingPoint | None:
        """The point of the lowest threshold that reaches `target_precision`, if any does."""
        return self.reaching(self.target_precision) if self.target_precision else None

    def reaching(self, precision: float) -> OperatingPoint | None:
        """Returns the point of the lowest threshold with at least this share right, or None.

        Precision does not rise steadily with the threshold, so a higher one may fall short again.
        """
        return next((x for x in self.curve if x.right / x.predicted >= precision), None)

    def describe_fit(self) -> str:
        """Returns a sentence on the threshold for `target_precision`, or "" if that is None."""
        if self.target_precision is None:
            return ""
        target = f"a precision of {100 * self.target_precision:g}% at K = {self.cutoff}"
        if point := self.fitted:
            return f"The lowest threshold that reaches {target} is {_in_words(point, self.cutoff)}."
        best = max(self.curve, key=lambda point: point.precision, default=None)
        nearest = f"The nearest is {_in_words(best, self.cutoff)}" if best else "Nothing is listed"
        return f"No threshold reaches {target}. {nearest}."

    def to_json(self) -> str:
        """Returns a `ScoreReport`'s JSON object, with the further key "diagnosis"."""
        diagnosis: dict[str, Any] = {
            "cutoff": self.cutoff,
            **self.stated._asdict(),
            "causes": self.causes,
            "by_predicate": [nan_to_none(row._asdict()) for row in self.by_predicate],
            "confusions": [confusion._asdict() for confusion in self.confusions],
        }
        if self.target_precision is not None:
            diagnosis["fitted"] = point._asdict() if (point := self.fitted) else None
        scores = json.loads(super().to_json())
        return json.dumps(scores | {"diagnosis": nan_to_none(diagnosis)}, indent=2)

    def to_text(self) -> str:
        """Returns a `ScoreReport`'s text, then the precision, the causes and any threshold."""
        stated = self.stated
        share = f"{stated.precision:.2f}" if stated.predicted else "undefined"
        entries = {
            "precision": f"{share} ({stated.right:,} of {stated.predicted:,} relations)",
            "misses by cause": ", ".join(f"{key} {count:,}" for key, count in self.causes.items()),
        }
        errors = titled_list(f"At K = {self.cutoff}", entries)
        return "\n\n".join(filter(None, [super().to_text(), errors, self.describe_fit()]))


def diagnose(
    benchmark: Benchmark,
    predictions: PathLike,
    *,
    cutoff: int | None = None,
    min_score: float | None = None,
    target_precision: float | None = None,
    num_worst: int = NUM_WORST,
    with_open_images: bool = False,
    class_names: Mapping[int, str] | None = None,
) -> Diagnosis:
    """Does as `score_predictions`, and also measures precision and finds the causes of misses.

    Args:
        benchmark: the ground truth and the task.
        predictions: a file in any format, with a record for each image.
        cutoff: the K to look into. It is one of the benchmark's, and by default its smallest.
        min_score: first drops the relations that score less, for all figures.
        target_precision: a share, such as 0.8, to fit a threshold for.
        num_worst: how many of the worst images to keep.
        with_open_images: whether to compute the Open Images score too.
        class_names: what class numbers stand for, in predictions that have only those.
    """
    cutoff = benchmark.cutoffs[0] if cutoff is None else cutoff
    if cutoff not in benchmark.cutoffs:
        raise InputError(f"cutoff must be one of {benchmark.cutoffs}, not {cutoff!r}")
    if min_score is not None:
        min_score = checks.as_number(min_score, "the lowest score")
    if target_precision is not None and not 0 < target_precision <= 1:
        raise InputError(
            f"the target precision must be a share above 0, such as 0.8, not {target_precision:g}"
        )
    settings = _Settings(cutoff, min_score, target_precision, num_worst)
    new_pass = partial(
        _DiagnosingPass, benchmark, with_open_images=with_open_images, settings=settings
    )
    return pass_over(predictions, benchmark, new_pass, class_names).finish()


class _Settings(NamedTuple):
    cutoff: int
    min_score: float | None
    target_precision: float | None
    num_worst: int


class _DiagnosingPass(ScoringPass):
    """Also counts the outcomes by predicate, and keeps the worst images."""

    def __init__(
        self, benchmark: Benchmark, index: ImageIndex, with_open_images: bool, settings: _Settings
    ) -> None:
        super().__init__(benchmark, index, with_open_images)
        self._settings = settings
        self._outcomes: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._predicted: Counter[int] = Counter()
        self._right: Counter[int] = Counter()
        # By the annotated predicate, the predicted one, and whether the pair is reversed.
        self._confusions: Counter[tuple[int, int, bool]] = Counter()
        self._also_labelled: Counter[tuple[int, int, bool]] = Counter()
        self._curve: ThresholdCurve | None = ThresholdCurve(settings.cutoff)
        self._worst: list[tuple[float, int, Verdicts]] = []  # A heap, the least bad on top.

    def finish(self) -> Diagnosis:
        report = super().finish()
        cutoff, min_score, target_precision, _ = self._settings
        names = self._vocabulary.predicate_numbers.names
        predicted, right = self._predicted.total(), self._right.total()
        recall = report.figures[f"R@{cutoff}"]
        diagnosis = Diagnosis(
            report.figures,
            report.protocol | dict(self._describe()),
            report.counts,
            report.warnings,
            cutoff,
            OperatingPoint(min_score, _percent(right, predicted), recall, predicted, right),
            sorted(self._predicate_rows(), key=lambda row: (-row.labelled, -row.predicted)),
            [
                Confusion(names[key[0]], names[key[1]], key[2], count, self._also_labelled[key])
                for key, count in self._confusions.most_common()
            ],
            self._curve.points() if self._curve else [],
            target_precision,
            [
                (self._benchmark.records[-negated], verdicts)
                for _, negated, verdicts in sorted(self._worst, reverse=True)
            ],
            self._vocabulary.class_numbers.names,
            names,
        )
        diagnosis.warnings.extend(_warnings_on_the_fit(diagnosis))
        return diagnosis

    def _measure(self, image: Listing, position: int) -> None:
        cutoff, min_score, target_precision, _ = self._settings
        if image.scores is None:
            if min_score is not None or target_precision is not None:
                raise InputError("its relations have no 'score', which a threshold needs")
            self._curve = None
        super()._measure(image.above(min_score), position)
        verdicts = judge(image, cutoff, min_score)
        if self._is_predicted[position]:
            self._keep_if_bad(verdicts, position)
        else:  # Without a record, nothing is known of the model's boxes either.
            verdicts = replace(verdicts, outcomes=[Outcome(UNLISTED)] * len(image.relations))
        self._count(verdicts)
        if self._curve:
            self._curve.add(verdicts)

    def _count(self, verdicts: Verdicts) -> None:
        stated = verdicts.ranked[: verdicts.num_stated, 2]
        self._predicted.update(stated.tolist())
        self._right.update(stated[verdicts.is_right[: len(stated)]].tolist())
        predicates = verdicts.image.relations[:, 2].tolist()
        for predicate, (cause, row, is_reversed) in zip(predicates, verdicts.outcomes, strict=True):
            self._outcomes[predicate][cause] += 1
            if cause == PREDICATE:
                confusion = predicate, int(verdicts.ranked[row, 2]), False
                self._confusions[confusion] += 1
                self._also_labelled[confusion] += int(verdicts.is_right[row])
            if is_reversed:
                self._confusions[predicate, predicate, True] += 1

    def _keep_if_bad(self, verdicts: Verdicts, position: int) -> None:
        """Orders images by their misses times the share missed, then as they are annotated.

        By the share alone, images with a single relation would lead, and they teach little.
        """
        if num_missed := len(verdicts.outcomes) - verdicts.num_found:
            badness = num_missed**2 / len(verdicts.outcomes)
            heapq.heappush(self._worst, (badness, -position, verdicts))
            if len(self._worst) > self._settings.num_worst:
                heapq.heappop(self._worst)

    def _predicate_rows(self) -> Iterator[PredicateRow]:
        by_image = self._recall.per_predicate()[f"R@{self._settings.cutoff}"]
        for predicate in sorted(self._outcomes.keys() | self._predicted.keys()):
            outcomes = self._outcomes[predicate]
            labelled, found = outcomes.total(), outcomes[FOUND]
            predicted, right = self._predicted[predicate], self._right[predicate]
            yield PredicateRow(
                self._vocabulary.predicate_numbers.names[predicate],
                labelled,
                found,
                _percent(found, labelled),
                float(by_image[predicate]) if labelled else math.nan,
                predicted,
                right,
                _percent(right, predicted),
                {cause: outcomes[cause] for cause in CAUSES},
            )

    def _describe(self) -> Iterator[tuple[str, str]]:
        cutoff, min_score, *_ = self._settings
        precision = (
            f"the share of every image's first {cutoff} relations that match an annotated one, "
            "pooled, under the graph constraint; a lower bound if the annotations are incomplete"
        )
        yield "precision", precision
        if min_score is not None:
            yield "min_score", f"relations that score below {min_score} are left out of all figures"


def _warnings_on_the_fit(diagnosis: Diagnosis) -> Iterator[str]:
    point = diagnosis.fitted
    if diagnosis.target_precision is not None and point is None:
        yield "no threshold reaches the target precision"
    elif point and point.predicted < _FEW_RELATIONS:
        yield (
            f"the fitted threshold leaves fewer than {_FEW_RELATIONS} relations, so its precision "
            "on other images may be far off"
        )


def _in_words(point: OperatingPoint, cutoff: int) -> str:
    # The threshold has all its digits, since rounding could move relations across it.
    return (
        f"--min-score {point.min_score}: precision {point.precision:.2f} ({point.right:,} of "
        f"{point.predicted:,} relations), R@{cutoff} {point.recall:.2f}"
    )


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else math.nan
