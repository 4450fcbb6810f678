"""Finds out why each annotated relation of one image is missed under the graph constraint.

A miss has the first of these causes that applies:

- box: the predicted objects have no boxes for its subject and object.
- label: they have, but not with both labels.
- rank: the relation is listed, but after the first K or with too low a score.
- predicate: the pair is listed, at any rank, with another best predicate.
- unlisted: the pair is not listed. A file that was cut short does not tell whether the model had
  its predicate right, so this is not put down to either.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sgg_d2.evaluation import matching
from sgg_d2.evaluation.listing import Listing

FOUND = "found"
CAUSES = BOX, LABEL, PREDICATE, RANK, UNLISTED = "box", "label", "predicate", "rank", "unlisted"


class Outcome(NamedTuple):
    """What became of one annotated relation.

    Attributes:
        cause: FOUND, or one of CAUSES.
        row: the best predicted relation that equals it or, failing that, is on its pair. It is a
            position in `Verdicts.ranked`, or None if the pair is not listed.
        is_reversed: whether it is missed, and stated the other way round where no annotation is.
    """

    cause: str
    row: int | None = None
    is_reversed: bool = False


@dataclass(frozen=True)
class Verdicts:
    """The outcomes of one image's M annotated and R predicted relations.

    Attributes:
        image: the N predicted and G annotated objects, and all relations.
        ious: (N, G) the overlaps of those objects.
        matches: (N, G) which of them the metric takes for the same.
        ranked: (R, 3) the best predicted relation of each listed pair, best first.
        scores: (R,) their scores, if the record has any.
        num_stated: how many of them are *stated*: among the first K, with a high enough score.
        is_right: (R,) which of them equal an annotated relation. Several may equal the same one.
        outcomes: one for each annotated relation.
    """

    image: Listing
    ious: np.ndarray
    matches: np.ndarray
    ranked: np.ndarray
    scores: np.ndarray | None
    num_stated: int
    is_right: np.ndarray
    outcomes: list[Outcome]

    @property
    def num_found(self) -> int:
        return sum(outcome.cause == FOUND for outcome in self.outcomes)


def judge(image: Listing, cutoff: int, min_score: float | None = None) -> Verdicts:
    """Matches an image's relations as R@K does, and gives each miss its cause.

    Args:
        image: the annotations and the predictions.
        cutoff: K.
        min_score: a predicted relation that scores less finds nothing.
    """
    is_best = matching.places_within_pairs(image.ranked) == 0
    ranked = image.ranked[is_best]
    scores = None if image.scores is None else image.scores[is_best]
    num_stated = min(cutoff, int(is_best[: len(image.above(min_score).ranked)].sum()))
    pred, gt = image.objects, image.gt
    ious = matching.inclusive_iou(pred.boxes, gt.boxes)
    matches = matching.match_objects(pred.boxes, pred.labels, gt.boxes, gt.labels)

    def rows_on(subject: int, object_: int) -> np.ndarray:
        return np.flatnonzero(matches[ranked[:, 0], subject] & matches[ranked[:, 1], object_])

    def rows_of(subject: int, object_: int, predicate: int) -> np.ndarray:
        rows = rows_on(subject, object_)
        return rows[ranked[rows, 2] == predicate]

    relations = image.relations.tolist()
    hits = [rows_of(*relation) for relation in relations]
    is_right = np.zeros(len(ranked), bool)
    for rows in hits:
        is_right[rows] = True

    outcomes = []
    for (subject, object_, predicate), rows in zip(relations, hits, strict=True):
        if len(rows):
            cause = FOUND if rows[0] < num_stated else RANK
        elif len(rows := rows_on(subject, object_)):
            cause = PREDICATE
        elif _makes_pair(matches, subject, object_):
            cause = UNLISTED
        else:
            cause = LABEL if _makes_pair(ious >= matching.IOU_THRESHOLD, subject, object_) else BOX
        is_reversed = cause != FOUND and any(
            row < num_stated and not is_right[row] for row in rows_of(object_, subject, predicate)
        )
        outcomes.append(Outcome(cause, int(rows[0]) if len(rows) else None, is_reversed))
    return Verdicts(image, ious, matches, ranked, scores, num_stated, is_right, outcomes)


def _makes_pair(fits: np.ndarray, subject: int, object_: int) -> bool:
    """Says whether, by (N, G) `fits`, two annotated objects have a predicted one each."""
    ends = fits[:, [subject, object_]]
    # One box that covers both is not a pair.
    return bool(ends.any(axis=0).all() and ends.any(axis=1).sum() >= len({subject, object_}))
