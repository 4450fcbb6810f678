"""Looks in a file of predictions for signs that its metrics do not mean what they seem to."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from sgg_d2.evaluation import matching, vrd_report
from sgg_d2.evaluation.listing import BOX_TOLERANCE, Listing, corner_distances
from sgg_d2.evaluation.sums import CUTOFFS
from sgg_d2.structures import Task

NEAR_DUPLICATE_IOU = 0.8
_NEARLY_ALL = 0.95  # Not all, since copies of an annotated box can be taken for each other.
_TOO_MANY_FOR_LUCK = 50  # So many objects are not all exactly right by chance.

# Findings that the caller makes and passes to `PredictionChecks.note`.
NO_SUCH_IMAGE = "the image is not in the ground truth, so the record is ignored"
AMBIGUOUS_IMAGE = "the path fits several annotated images, so the record is ignored"
OTHER_IMAGE = "the image only has the name of an annotated one, so the record is ignored"
OTHER_SIZE = "the image size is not the annotated one; was the image resized or rotated?"

_NO_SCORES = "relations have no scores, so their listed order ranks them"


class PredictionChecks:
    """Inspects predictions one image at a time, and words what it finds as warnings.

    It keeps only counts, and the first place of each finding.

    Args:
        task: what the model was given.
        cutoffs: the values of K that the file is scored at, smallest first.
    """

    def __init__(self, task: Task, cutoffs: Sequence[int] = CUTOFFS) -> None:
        self._task, self._cutoffs = task, cutoffs
        self._num_records: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}
        self._totals: dict[str, int] = defaultdict(int)

    @property
    def has_only_annotated_pairs(self) -> bool:
        """Whether nearly all listed pairs are annotated, so that the model may have been told."""
        totals = self._totals
        nearly_all = totals["annotated pairs"] > _NEARLY_ALL * totals["pairs"]
        return self._task.boxes_given and nearly_all and totals["pairs"] < totals["possible pairs"]

    def note(self, finding: str, place: str) -> None:
        """Counts one more record with this finding. `place` says where it is in the file."""
        self._num_records[finding] += 1
        self._first_places.setdefault(finding, place)

    def inspect(self, image: Listing, place: str) -> None:
        """Checks the objects and relations of one image. `place` says where it is in the file."""
        if len(image.relations) == 0:
            return  # It has no part in any recall.
        pairs = image.ranked[matching.places_within_pairs(image.ranked) == 0, :2]
        for finding in (*self._check_objects(image), *self._check_ranking(image, pairs)):
            self.note(finding, place)
        self._add_to_totals(image, pairs)

    def warnings(self) -> list[str]:
        """Returns a warning for each kind of finding in records, then those on the whole file."""
        by_finding = [
            f"in {count} record{'s' * (count > 1)}, {finding} "
            f"(first at {self._first_places[finding]})"
            for finding, count in self._num_records.items()
        ]
        return [*by_finding, *self._check_totals()]

    def _check_objects(self, image: Listing) -> Iterator[str]:
        if any(len(boxes) and boxes.max() <= 1 for boxes in (image.detected.boxes, image.gt.boxes)):
            yield "boxes lie within one pixel; fractions of the image match far too easily"
        if self._task.boxes_given and _has_unannotated_objects(image):
            yield (
                "the predicted objects are not the annotated ones that this task gives; they are "
                "matched by overlap, and the figures are not those of the task"
            )
        elif self._task.boxes_given and len(image.positions) < len(image.gt.boxes):
            yield "annotated objects that this task gives are left out"

    def _check_ranking(self, image: Listing, pairs: np.ndarray) -> Iterator[str]:
        if image.scores is None:
            yield _NO_SCORES
        if len(pairs) < len(image.ranked):
            yield (
                "a pair is repeated; only its best predicate counts under the graph constraint, "
                "whereas evaluators that count each row report more"
            )
        best = image.ranked[: self._cutoffs[-1]]
        if len(np.unique(best, axis=0)) < len(best):
            yield "a triplet is repeated; each copy uses up a rank in the ng- figures"
        # Duplicates among given boxes are the annotations' doing, and the same for every model.
        chose_boxes = not self._task.boxes_given or _has_unannotated_objects(image)
        compared = pairs[: min(self._cutoffs[-1], matching.MAX_RANK)]  # Each with every other.
        if chose_boxes and _has_near_duplicates(image, compared):
            yield (
                "near-duplicate boxes put one real pair in several triplets, which evades the "
                "graph constraint and can inflate R@K and mR@K"
            )
        if len(pairs) < min(_count_possible_pairs(image), self._cutoffs[-1]):
            cutoff = min(k for k in self._cutoffs if k > len(pairs))
            yield (
                f"fewer than {cutoff} pairs are listed though the objects make more, so figures "
                f"at K >= {cutoff} may be too low"
            )
        elif len(pairs) < len(image.ranked) < self._cutoffs[-1] and _has_uneven_pairs(image):
            cutoff = min(k for k in self._cutoffs if k > len(image.ranked))
            yield (
                f"fewer than {cutoff} triplets are listed and some pairs have fewer predicates "
                f"than others, so ng- figures at K >= {cutoff} may be too low"
            )

    def _add_to_totals(self, image: Listing, pairs: np.ndarray) -> None:
        is_copy = corner_distances(image.detected, image.gt) <= BOX_TOLERANCE
        is_exact = is_copy & (image.detected.labels[:, None] == image.gt.labels)
        totals = self._totals
        totals["objects"] += len(image.positions)
        totals["exact objects"] += is_exact.any(axis=1).sum()
        totals["triplets"] += len(image.ranked)
        totals["pairs"] += len(pairs)
        totals["annotated pairs"] += matching.is_annotated(pairs, image.relations).sum()
        totals["possible pairs"] += _count_possible_pairs(image)

    def _check_totals(self) -> Iterator[str]:
        totals, task = self._totals, self._task
        if 0 < totals["pairs"] == totals["triplets"]:
            yield (
                "no pair has more than one predicate, so the ng- figures only repeat the "
                "constrained ones and do not compare with published ones"
            )
        if self.has_only_annotated_pairs:
            yield (
                "only annotated pairs are listed; if the model was told them, R@K is inflated to "
                "about A@K"
            )
        all_exact = totals["exact objects"] == totals["objects"] >= _TOO_MANY_FOR_LUCK
        if all_exact and not task.labels_given:
            yield (
                f"every predicted object has an annotated box and label; is this {task.value}, "
                "or did the model see the annotations?"
            )


class VRDChecks(PredictionChecks):
    """The checks for VRD's protocol, in which repeats and annotated pairs are no mistake.

    Args:
        cutoffs: the values of K that the file is scored at, smallest first.
        predicates_per_pair: how many of a pair's predicates are scored, if not all.
    """

    def __init__(
        self, cutoffs: Sequence[int] = vrd_report.CUTOFFS, predicates_per_pair: int | None = None
    ) -> None:
        super().__init__(Task.SGDET, cutoffs)
        self._predicates_per_pair = predicates_per_pair or math.inf
        self._shortest: dict[str, int] = {}  # The shortest list with each of these two findings.
        cut = f" --predicates-per-pair {predicates_per_pair}" if predicates_per_pair else ""
        few = f"fewer than {cutoffs[-1]} triplets are {f'left by{cut}' if cut else 'listed'}"
        self._lacks_pairs = (
            f"{few} though the objects make more pairs, so the figures may be too low; "
            f"`sgg-d2 predict --top-k {cutoffs[-1]}{cut}` lists enough"
        )
        self._lacks_given_pairs = (
            f"{few} and annotated pairs are left out, so the figures may be too low; "
            "`sgg-d2 predict --given-pairs` lists all without --top-k"
        )

    @property
    def were_pairs_given(self) -> bool:
        """Whether only annotated pairs are listed, as in predicate detection."""
        return 0 < self._totals["triplets"] == self._totals["triplets on annotated pairs"]

    @property
    def shortest_cut_list(self) -> float:
        """The fewest triplets of a record that leaves pairs out. A larger K may score too low."""
        finding = self._lacks_given_pairs if self.were_pairs_given else self._lacks_pairs
        return self._shortest.get(finding, math.inf)

    @property
    def has_repeats(self) -> bool:
        """Whether any record lists a triplet twice."""
        return self._totals["repeated triplets"] > 0

    @property
    def lists_pairs_not_rows(self) -> bool:
        """Whether given pairs with several annotated rows are listed, and no triplet twice."""
        has_such_pairs = self._totals["triplets on pairs with several rows"] > 0
        return self.were_pairs_given and has_such_pairs and not self.has_repeats

    def inspect(self, image: Listing, place: str) -> None:
        if len(image.relations) == 0:
            return
        for finding in self._check_objects(image):
            self.note(finding, place)
        if image.scores is None:
            self.note(_NO_SCORES, place)
        ranked = image.on_annotated_objects(image.ranked)
        length = int(
            (matching.places_of_predicates(image.ranked) < self._predicates_per_pair).sum()
        )
        if length < self._cutoffs[-1]:
            num_pairs = (matching.places_within_pairs(image.ranked) == 0).sum()
            if num_pairs < _count_possible_pairs(image):
                self._note_short(self._lacks_pairs, place, length)
            if not matching.is_annotated(image.relations, ranked).all():
                self._note_short(self._lacks_given_pairs, place, length)
        totals, num_rows = self._totals, image.count_rows(image.ranked)
        totals["triplets"] += len(ranked)
        totals["triplets on annotated pairs"] += int((num_rows > 0).sum())
        totals["triplets on pairs with several rows"] += int((num_rows > 1).sum())
        totals["repeated triplets"] += int((~matching.are_first_copies(ranked)).sum())

    def warnings(self) -> list[str]:
        # Which pairs a list should have is known only once the whole file has been seen.
        unfounded = self._lacks_pairs if self.were_pairs_given else self._lacks_given_pairs
        self._num_records.pop(unfounded, None)
        return super().warnings()

    def _note_short(self, finding: str, place: str, length: int) -> None:
        self.note(finding, place)
        self._shortest[finding] = min(length, self._shortest.get(finding, length))

    def _check_totals(self) -> Iterator[str]:
        listed, annotated = self._totals["triplets"], self._totals["triplets on annotated pairs"]
        if _NEARLY_ALL * listed < annotated < listed:
            yield (
                f"all but {listed - annotated:,} of {listed:,} triplets are on annotated pairs; if "
                "the model was told those, the relationship figures are of predicate detection"
            )


def _has_unannotated_objects(image: Listing) -> bool:
    return len(image.objects.boxes) > len(image.gt.boxes)


def _count_possible_pairs(image: Listing) -> int:
    return len(image.objects.boxes) * (len(image.objects.boxes) - 1)


def _has_uneven_pairs(image: Listing) -> bool:
    """Returns whether the listed pairs differ in their number of predicates, as in a cut list."""
    num_pairs_by_place = np.bincount(matching.places_within_pairs(image.ranked))
    return bool(num_pairs_by_place[0] > num_pairs_by_place[-1])


def _has_near_duplicates(image: Listing, pairs: np.ndarray) -> bool:
    """Returns whether two of the distinct (Q, 2) pairs have nearly the same subject and object."""
    alike = np.ones((len(pairs), len(pairs)), bool)
    for ends in pairs.T:
        boxes, labels = image.objects.boxes[ends], image.objects.labels[ends]
        alike &= labels[:, None] == labels
        alike &= matching.inclusive_iou(boxes, boxes) >= NEAR_DUPLICATE_IOU
    return bool(np.triu(alike, 1).any())
