"""Computes the Open Images score: a weighted sum of pooled recall and two average precisions.

- oi-R@50 is the share of all images' relations that are found.
- oi-wmAP-rel is the mean of each predicate's average precision, weighted by its share of the
  relations. Both boxes need an IoU above 0.5, and an annotated relation is credited once.
- oi-wmAP-phr is the same for the one box that encloses subject and object, the *phrase*.
- oi-mAP-rel and oi-mAP-phr are plain means over the predicates.

Average precision is the whole area under the precision envelope. A box is x2 - x1 + 1 wide.
"""

import math

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.evaluation import matching
from sgg_d2.evaluation.listing import Listing

_PREDICATES_PER_PAIR = 2
_MIN_SCORE = 1e-5
_RECALL_CUTOFF = 50
_CANDIDATE = np.dtype([("predicate", "i4"), ("score", "f8"), ("rel", "?"), ("phr", "?")])

PROTOCOL = (
    "0.2 R@50 + 0.4 wmAP-rel + 0.4 wmAP-phr, from the best two predicates of a pair and the best "
    "100 triplets of an image that score above 1e-5; this R@50 is pooled over relations"
)


class OpenImagesScore:
    """Accumulates the score that PROTOCOL describes over a data set.

    It holds 14 bytes for each candidate triplet until `compute`.
    """

    def __init__(self, num_predicates: int) -> None:
        self._num_annotated = np.zeros(num_predicates, np.int64)
        self._num_recalled = 0
        self._candidates = [np.empty(0, _CANDIDATE)]

    def update(self, image: Listing) -> None:
        """Adds one image, whose predicted relations must have scores."""
        if image.scores is None:
            raise InputError("its relations have no 'score', which the Open Images score needs")
        is_allowed = matching.places_within_pairs(image.ranked) < _PREDICATES_PER_PAIR
        kept = np.flatnonzero(is_allowed & (image.scores > _MIN_SCORE))[: matching.MAX_RANK]
        ranked = image.ranked[kept]
        candidates = np.zeros(len(kept), _CANDIDATE)
        candidates["predicate"], candidates["score"] = ranked[:, 2], image.scores[kept]
        self._candidates.append(candidates)
        if len(image.relations) == 0:
            return
        for kind, overlaps in zip(("rel", "phr"), image.overlaps(ranked), strict=True):
            candidates[kind] = _true_positives(overlaps)
        pred, gt = image.objects, image.gt
        matches = matching.match_objects(pred.boxes, pred.labels, gt.boxes, gt.labels)
        ranks = matching.first_hit_ranks([ranked], image.relations, matches)
        self._num_recalled += int((ranks <= _RECALL_CUTOFF).sum())
        np.add.at(self._num_annotated, image.relations[:, 2], 1)

    def compute(self) -> dict[str, float]:
        """Returns "oi-score" and its parts in percent, all under keys that start with "oi-"."""
        candidates = np.concatenate(self._candidates)
        candidates = candidates[np.argsort(-candidates["score"], kind="stable")]
        total = self._num_annotated.sum() or math.nan
        figures = {"R@50": self._num_recalled / total}
        for kind in ("rel", "phr"):
            by_predicate = [
                _average_precision(candidates[kind][candidates["predicate"] == predicate], count)
                for predicate, count in enumerate(self._num_annotated.tolist())
            ]
            figures[f"wmAP-{kind}"] = np.dot(by_predicate, self._num_annotated) / total
            figures[f"mAP-{kind}"] = np.mean(by_predicate)
        figures["score"] = 0.2 * figures["R@50"] + 0.4 * (figures["wmAP-rel"] + figures["wmAP-phr"])
        return {f"oi-{key}": 100 * float(value) for key, value in figures.items()}


def _true_positives(overlaps: np.ndarray) -> np.ndarray:
    """Returns (R,) which candidates are true positives, from their (R, M) overlaps.

    A candidate tries only the annotated relation that it overlaps most, and the first wins.
    """
    passing = np.flatnonzero(overlaps.max(axis=1) > matching.IOU_THRESHOLD)
    _, first = np.unique(overlaps[passing].argmax(axis=1), return_index=True)
    return np.isin(np.arange(len(overlaps)), passing[first])


def _average_precision(is_true: np.ndarray, num_annotated: int) -> float:
    """Returns the area under the precision envelope of candidates that are best first."""
    precisions = is_true.cumsum() / np.arange(1, len(is_true) + 1)
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    return envelope[is_true].sum() / max(num_annotated, 1)
