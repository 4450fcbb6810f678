"""Computes scene graph recalls on plain arrays. docs/metrics.md defines them."""

import logging
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from sgg_d2.errors import InputError
from sgg_d2.evaluation import matching
from sgg_d2.evaluation.arrays import (
    Objects,
    as_cutoffs,
    as_integers,
    as_predicate_scores,
    as_relations,
    check_indices,
)
from sgg_d2.evaluation.sums import CUTOFFS, Mean, Recalls, by_cutoff, recall_by_subset
from sgg_d2.structures.relation_nms import Rivalry
from sgg_d2.structures.task import Task
from sgg_d2.utils.checks import as_integer

logger = logging.getLogger(__name__)

_RANKINGS = ("", "ng-")  # The prefixes of keys, with the graph constraint and without.


class SceneGraphRecall:
    """Accumulates R@K, mR@K and the related recalls over a data set.

    Each image is reduced to sums as it arrives. Labels and predicates count from 0 and include no
    background class.

    Args:
        num_predicates: P, the number of predicate classes.
        task: "predcls", "sgcls" or "sgdet".
        zero_shot_triplets: (Z, 3) subject label, predicate and object label, for zR@K.
        predicates_by_frequency: all P predicates, commonest first, for head, middle and tail.
        num_predicted: how many predicates the model has, if the annotations have more. They are
            the first ones and the columns of its scores, and the others count as missed.
        cutoffs: the values of K, which may be any positive whole numbers.

    Attributes:
        cutoffs: those values, each once and smallest first.
        num_scored: images that had an annotated relation.
        num_skipped: images that had none, and so affect no figure.
    """

    _mean = Mean

    def __init__(
        self,
        num_predicates: int,
        task: Task | str = "sgdet",
        zero_shot_triplets: ArrayLike | Iterable[tuple[int, int, int]] | None = None,
        predicates_by_frequency: ArrayLike | None = None,
        num_predicted: int | None = None,
        *,
        cutoffs: Iterable[int] = CUTOFFS,
    ) -> None:
        self.cutoffs = as_cutoffs(cutoffs)
        self._cutoff_column = np.array(self.cutoffs)[:, None]
        self.num_predicates = as_integer(num_predicates, "num_predicates", minimum=1)
        self._num_predicted = min(num_predicted or self.num_predicates, self.num_predicates)
        self.task = Task(task)
        self._zero_shot = _triplet_set(zero_shot_triplets, self.num_predicates)
        self._groups = _frequency_groups(predicates_by_frequency, self.num_predicates)
        self._warned_of_repeats = False
        self.reset()

    def reset(self) -> None:
        """Forgets all images."""
        self.num_scored = 0
        self.num_skipped = 0
        num_cutoffs = len(self.cutoffs)
        self._recalls = {
            prefix: Recalls.empty(self.num_predicates, self._mean, num_cutoffs)
            for prefix in _RANKINGS
        }
        self._pair_accuracy = Mean.empty(num_cutoffs=num_cutoffs)

    def update(
        self,
        *,
        gt_boxes: ArrayLike,
        gt_labels: ArrayLike,
        gt_relations: ArrayLike,
        pred_boxes: ArrayLike | None = None,
        pred_labels: ArrayLike | None = None,
        pred_scores: ArrayLike | None = None,
        pred_pairs: ArrayLike,
        pred_predicate_scores: ArrayLike,
        rivalry: Rivalry | None = None,
        ranking_scores: ArrayLike | None = None,
    ) -> None:
        """Adds one image. Bad input raises `InputError` and adds nothing.

        In PredCls the pairs index the annotated objects, and the predicted ones are not read.

        Args:
            gt_boxes: (G, 4) x1, y1, x2, y2 in pixels of the original image.
            gt_labels: (G,).
            gt_relations: (M, 3) subject index, object index and predicate.
            pred_boxes: (N, 4).
            pred_labels: (N,).
            pred_scores: (N,).
            pred_pairs: (Q, 2) subject and object index, in any order of rows.
            pred_predicate_scores: (Q, P), with no background column.
            rivalry: from `RelationNMS.among`, to rank with relation NMS under the graph constraint.
            ranking_scores: (G,) object scores that rank under the graph constraint in PredCls too.
                The published VTransE has such.
        """
        gt = Objects.annotated(gt_boxes, gt_labels)
        relations = as_relations(gt_relations, len(gt.boxes), self.num_predicates)
        pred = (
            gt
            if self.task.labels_given
            else Objects.predicted(pred_boxes, pred_labels, pred_scores)
        )
        pairs = as_integers(pred_pairs, "pred_pairs", (None, 2))
        check_indices(pairs, "pred_pairs", len(pred.boxes), "objects")
        scores = as_predicate_scores(pred_predicate_scores, len(pairs), self._num_predicted)
        if rivalry and (count := len(rivalry.are_twins)) != len(pred.boxes):
            raise InputError(f"rivalry is among {count} objects, but there are {len(pred.boxes)}")
        ranking = pred
        if ranking_scores is not None:
            ranking = Objects.predicted(pred.boxes, pred.labels, ranking_scores)

        if len(relations) == 0:
            self.num_skipped += 1
            return
        self._warn_of_repeats(pairs)
        offered = pairs, *matching.offers(pairs, scores, ranking.scores, rivalry)
        max_rank = self.cutoffs[-1]
        rankings = [
            matching.best_first(*offered, max_rank),
            matching.rank_unconstrained(pairs, scores, pred.scores, max_rank),
        ]
        if self.task.boxes_given:
            kept = matching.is_annotated(pairs, relations).nonzero()[0]
            pairs, predicates, scores = (column.take(kept, 0) for column in offered)
            rankings.append(matching.best_first(pairs, predicates, scores, max_rank))
        self._score(gt, relations, pred, rankings)

    def update_ranked(
        self, gt: Objects, relations: np.ndarray, pred: Objects, ranked: np.ndarray
    ) -> None:
        """Adds one image whose predicted relations are ranked already.

        Nothing is checked, and a label or predicate beyond the known ones just finds nothing.

        Args:
            gt: the annotated objects.
            relations: (M, 3) annotated subject index, object index and predicate.
            pred: the predicted objects, which are read in every task. For A@K they must be
                numbered as `gt` is.
            ranked: (R, 3) predicted relations, best first. There are no other candidates.
        """
        if len(relations) == 0:
            self.num_skipped += 1
            return
        constrained = ranked[matching.places_within_pairs(ranked) == 0]
        annotated = constrained[matching.is_annotated(constrained, relations)]
        self._score(gt, relations, pred, [constrained, ranked, annotated])

    def merge(self, other: "SceneGraphRecall") -> None:
        """Adds the images that `other` has seen, for instance in another process."""
        for setting, agrees in {
            "num_predicates": self.num_predicates == other.num_predicates,
            "task": self.task == other.task,
            "zero_shot_triplets": self._zero_shot == other._zero_shot,
            "cutoffs": self.cutoffs == other.cutoffs,
        }.items():
            if not agrees:
                raise InputError(f"cannot merge metrics that differ in {setting}")
        self.num_scored += other.num_scored
        self.num_skipped += other.num_skipped
        for prefix, recalls in self._recalls.items():
            recalls.merge(other._recalls[prefix])
        self._pair_accuracy.merge(other._pair_accuracy)

    def compute(self) -> dict[str, float]:
        """Returns every metric in percent, under keys such as "ng-mR@50", or NaN if undefined."""
        figures: dict[str, np.ndarray] = {}
        for prefix, recalls in self._recalls.items():
            figures |= recalls.figures(prefix, self._groups)
        if self.task.boxes_given:
            figures["A"] = self._pair_accuracy.percent()
        return {key: float(value) for key, value in by_cutoff(figures, self.cutoffs).items()}

    def per_predicate(self) -> dict[str, np.ndarray]:
        """Returns the (P,) recalls in percent that mR@K averages, under "R@K" and "ng-R@K"."""
        rankings = self._recalls.items()
        figures = {f"{prefix}R": sums.by_predicate_percent() for prefix, sums in rankings}
        return by_cutoff(figures, self.cutoffs)

    def _score(
        self, gt: Objects, relations: np.ndarray, pred: Objects, rankings: list[np.ndarray]
    ) -> None:
        """Adds one image's hits to the sums.

        `rankings` has one ranking for each of `_RANKINGS` and, if boxes are given, last the
        ranking of the annotated pairs alone.
        """
        matches = matching.match_objects(pred.boxes, pred.labels, gt.boxes, gt.labels)
        ranks = matching.first_hit_ranks(rankings, relations, matches, self.cutoffs[-1])
        hits = ranks[:, None] <= self._cutoff_column
        is_zero_shot = self._is_zero_shot(gt.labels, relations)
        shares, is_present = recall_by_subset(
            hits[: len(_RANKINGS)], relations[:, 2], is_zero_shot, self.num_predicates
        )
        for recalls, ranking_shares in zip(self._recalls.values(), shares, strict=True):
            recalls.add_image(ranking_shares, is_present)
        if self.task.boxes_given:
            # Pooled over relations, whereas the recalls weigh images equally.
            self._pair_accuracy.add(hits[-1].sum(axis=1), len(relations))
        self.num_scored += 1

    def _is_zero_shot(self, labels: np.ndarray, relations: np.ndarray) -> np.ndarray:
        names = labels.tolist()
        triplets = ((names[s], predicate, names[o]) for s, o, predicate in relations.tolist())
        return np.array([triplet in self._zero_shot for triplet in triplets])

    def _warn_of_repeats(self, pairs: np.ndarray) -> None:
        if not self._warned_of_repeats and matching.has_repeats(pairs):
            self._warned_of_repeats = True
            logger.warning(
                "pred_pairs lists a pair more than once. Each row puts forward a predicate of its "
                "own, which evades the graph constraint and can inflate R@K and mR@K."
            )


def _triplet_set(value: object, num_predicates: int) -> frozenset[tuple[int, ...]]:
    if value is None:
        return frozenset()
    rows = list(value) if isinstance(value, Iterable) else value  # numpy cannot read a set.
    triplets = as_integers(rows, "zero_shot_triplets", (None, 3))
    check_indices(triplets[:, 1], "zero_shot_triplets", num_predicates, "predicates")
    return frozenset(map(tuple, triplets.tolist()))


def _frequency_groups(value: object, num_predicates: int) -> dict[str, list[int]]:
    """Splits the predicates, commonest first, into head (30%), middle and tail (30%)."""
    if value is None:
        return {}
    order = as_integers(value, "predicates_by_frequency", (num_predicates,)).tolist()
    if sorted(order) != list(range(num_predicates)):
        raise InputError(f"predicates_by_frequency must list 0 to {num_predicates - 1} once each")
    head_end = (3 * num_predicates + 5) // 10  # 30%, with halves rounded up.
    tail_start = num_predicates - head_end
    return {
        "head": order[:head_end],
        "middle": order[head_end:tail_start],
        "tail": order[tail_start:],
    }
