"""Relation NMS, which gives different predicates to the pairs that show the same two objects.

Two boxes are *twins* if they have one label and overlap enough. Two pairs are *rivals* if their
subjects are twins and so are their objects. Under the graph constraint rivals would mostly repeat
one triplet. With relation NMS only the surest of them gets that predicate, and the others fall
back on their next best. PE-Net's published figures include this step.

Models and metrics both rank with this module, so it needs only NumPy. In shapes there are N
objects, P pairs and K predicates, without background.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from sgg_d2.errors import InputError


@dataclass(frozen=True)
class RelationNMS:
    """The settings of relation NMS. Its text is how reports name them.

    Attributes:
        threshold: the IoU from which two boxes of one label are twins.
        as_published: score a triplet with its subject's score twice and without its object's.
            That is a slip in PE-Net's code, and serves only to repeat its figures.
    """

    threshold: float = 0.6
    as_published: bool = False

    def __str__(self) -> str:
        slip = ", with the subject's score squared as published" * bool(self.as_published)
        return f"at IoU {self.threshold:g}{slip}"

    def among(self, labels: ArrayLike, ious: ArrayLike) -> "Rivalry":
        """Finds the twins among objects, from their (N,) labels and the (N, N) IoUs of boxes."""
        labels, ious = np.asarray(labels), np.asarray(ious)
        if labels.ndim != 1 or ious.shape != labels.shape * 2:
            raise InputError(
                f"labels and ious must have shapes (n,) and (n, n), not {labels.shape} and "
                f"{ious.shape}"
            )
        are_twins = (labels[:, None] == labels) & (ious >= self.threshold)
        np.fill_diagonal(are_twins, True)  # A box without area has no IoU, even with itself.
        return Rivalry(self, are_twins)


@dataclass(frozen=True, eq=False)
class Rivalry:
    """All that relation NMS needs to know of one image's objects, to rank under any scoring.

    A model makes it once and hands it on with its prediction. Whoever ranks again therefore finds
    the same rivals, however the boxes have been scaled and rounded since.

    Attributes:
        settings: those that it was made with.
        are_twins: (N, N), in which every object is its own twin.
    """

    settings: RelationNMS
    are_twins: np.ndarray

    def assign(
        self, pairs: np.ndarray, predicate_scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Gives each pair a predicate that none of its rivals has.

        The highest score among the pairs without a predicate settles its pair, and closes that
        predicate to the pair's rivals, again and again. Ties go to the lower subject, object and
        predicate. A pair whose rivals leave it nothing keeps its best predicate, with a score of 0.

        Args:
            pairs: (P, 2) subject and object.
            predicate_scores: (P, K).

        Returns:
            The (P,) predicates, and their (P,) scores.
        """
        predicates = predicate_scores.argmax(axis=1)
        scores = predicate_scores[np.arange(len(pairs)), predicates]
        has_twin = self.are_twins.sum(axis=1) > 1
        contested = np.flatnonzero(has_twin[pairs].any(axis=1))
        if len(contested) == 0:
            return predicates, scores

        twins = [np.flatnonzero(row) for row in self.are_twins]
        # By subject, object and predicate, which spares a table of pairs against pairs.
        is_closed = np.zeros((*self.are_twins.shape, predicate_scores.shape[1]), bool)
        columns = -scores[contested], *pairs[contested].T, predicates[contested], contested
        claims = list(zip(*(column.tolist() for column in columns), strict=True))
        heapq.heapify(claims)
        scores[contested] = 0
        while claims:
            negated_score, subject, object_, predicate, row = heapq.heappop(claims)
            if not is_closed[subject, object_, predicate]:
                predicates[row], scores[row] = predicate, -negated_score
                is_closed[twins[subject][:, None], twins[object_], predicate] = True
                continue
            # A rival was surer, so the pair queues again with the best that is still open to it.
            left = np.where(is_closed[subject, object_], 0, predicate_scores[row])
            predicate = int(left.argmax())
            if (score := float(left[predicate])) > 0:
                heapq.heappush(claims, (-score, subject, object_, predicate, row))
        return predicates, scores

    def triplets(
        self, pairs: np.ndarray, predicate_scores: np.ndarray, object_scores: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Does as `assign`, but gives the scores of whole triplets, for (N,) object scores."""
        predicates, scores = self.assign(pairs, predicate_scores)
        subjects, objects = object_scores[pairs].T
        return predicates, scores * subjects * (subjects if self.settings.as_published else objects)

    def selected(self, kept: np.ndarray) -> "Rivalry":
        """Returns the rivalry among the objects at these positions, in that order."""
        return replace(self, are_twins=self.are_twins[np.ix_(kept, kept)])

    def spread(self, positions: np.ndarray, count: int) -> "Rivalry":
        """Moves the objects to these (N,) positions among `count`. The others have no twins."""
        are_twins = np.eye(count, dtype=bool)
        are_twins[np.ix_(positions, positions)] = self.are_twins
        return replace(self, are_twins=are_twins)

    @staticmethod
    def cat(parts: Sequence["Rivalry"]) -> "Rivalry":
        """Puts the objects of several parts one after another, with no twins across parts."""
        part_of = np.repeat(np.arange(len(parts)), [len(part.are_twins) for part in parts])
        are_twins = part_of[:, None] == part_of
        are_twins[are_twins.copy()] = np.concatenate([part.are_twins.ravel() for part in parts])
        return replace(parts[0], are_twins=are_twins)
