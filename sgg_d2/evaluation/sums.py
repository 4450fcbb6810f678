"""Keeps the running sums behind the recalls. The first axis of every total runs over cutoffs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CUTOFFS = (20, 50, 100)
_ALL, _ZERO_SHOT = -2, -1  # The subsets of an image's relations after those of each predicate.


@dataclass
class Mean:
    """A running mean, or an array of them, at each cutoff.

    Attributes:
        total: (cutoffs, ...) the sum of the values.
        count: (...) how many values there were.
    """

    total: np.ndarray
    count: np.ndarray

    @classmethod
    def empty(cls, *shape: int, num_cutoffs: int = len(CUTOFFS)) -> "Mean":
        """Returns means of this shape to which nothing has been added."""
        return cls(np.zeros((num_cutoffs, *shape)), np.zeros(shape, np.int64))

    def add(self, total: np.ndarray, count: np.ndarray | int = 1) -> None:
        """Adds (cutoffs, ...) `total`, which is the sum of `count` values."""
        self.total += total
        self.count += count

    def merge(self, other: "Mean") -> None:
        """Adds all that was added to `other`."""
        self.total += other.total
        self.count += other.count

    def percent(self, if_empty: float = math.nan) -> np.ndarray:
        """Returns the (cutoffs, ...) means in percent, or `if_empty` where the count is zero."""
        return _ratio(100 * self.total, self.count, if_empty)


@dataclass
class Recalls:
    """The mean recalls over images for one way of ranking. Each image adds to each mean once.

    Attributes:
        overall: the recall of all relations.
        zero_shot: the recall of the zero-shot relations, over the images that have any.
        by_predicate: the recall of each of P predicates, over the images that have it.
    """

    overall: Mean
    zero_shot: Mean
    by_predicate: Mean

    @classmethod
    def empty(
        cls, num_predicates: int, mean: type[Mean] = Mean, num_cutoffs: int = len(CUTOFFS)
    ) -> "Recalls":
        """Returns the recalls of no images, kept in means of the class `mean`."""
        shapes = (), (), (num_predicates,)
        return cls(*(mean.empty(*shape, num_cutoffs=num_cutoffs) for shape in shapes))

    def add_image(self, shares: np.ndarray, is_present: np.ndarray) -> None:
        """Adds the result of `recall_by_subset` for one ranking.

        Args:
            shares: (cutoffs, P + 2) the image's recalls.
            is_present: (P + 2,) whether the image has any relation in each subset.
        """
        self.overall.add(shares[:, _ALL])
        self.zero_shot.add(shares[:, _ZERO_SHOT], is_present[_ZERO_SHOT])
        self.by_predicate.add(shares[:, :_ALL], is_present[:_ALL])

    def merge(self, other: "Recalls") -> None:
        """Adds the images of `other`."""
        self.overall.merge(other.overall)
        self.zero_shot.merge(other.zero_shot)
        self.by_predicate.merge(other.by_predicate)

    def by_predicate_percent(self) -> np.ndarray:
        """Returns (cutoffs, P) the recall of each predicate in percent, or NaN with no images."""
        # By convention a predicate that never occurs scores zero and still counts towards mR.
        return self.by_predicate.percent(if_empty=0 if self.overall.count.any() else math.nan)

    def figures(self, prefix: str, groups: dict[str, list[int]]) -> dict[str, np.ndarray]:
        """Computes R, mR, zR, F and the mR of each group, in percent at each cutoff.

        Args:
            prefix: marks the way of ranking in the keys, such as "ng-" in "tail-ng-mR".
            groups: the predicates of each group, under names such as "tail".
        """
        recall, by_predicate = self.overall.percent(), self.by_predicate_percent()
        mean_recall = by_predicate.mean(axis=-1)
        figures = {
            f"{prefix}R": recall,
            f"{prefix}mR": mean_recall,
            f"{prefix}zR": self.zero_shot.percent(),
            f"{prefix}F": _ratio(2 * recall * mean_recall, recall + mean_recall, if_empty=0),
        }
        for group, members in groups.items():
            total = by_predicate[..., members].sum(axis=-1)
            figures[f"{group}-{prefix}mR"] = _ratio(total, len(members))
        return figures


def recall_by_subset(
    hits: np.ndarray, predicates: np.ndarray, is_zero_shot: np.ndarray, num_predicates: int
) -> tuple[np.ndarray, np.ndarray]:
    """Computes one image's recalls on each predicate, on all relations and on zero-shot ones.

    Args:
        hits: (..., cutoffs, M) whether each annotated relation is found.
        predicates: (M,) the predicate of each.
        is_zero_shot: (M,) whether its triplet is a zero-shot one.
        num_predicates: P.

    Returns:
        (..., cutoffs, P + 2) recalls, and (P + 2,) whether the image has any such relation.
    """
    members = np.zeros((len(predicates), num_predicates + 2))
    members[np.arange(len(predicates)), predicates] = members[:, _ALL] = 1
    members[:, _ZERO_SHOT] = is_zero_shot
    sizes = members.sum(axis=0)
    return (hits.astype(float) @ members) / np.maximum(sizes, 1), sizes > 0


def by_cutoff(
    figures: dict[str, np.ndarray], cutoffs: Sequence[int] = CUTOFFS
) -> dict[str, np.ndarray]:
    """Splits the first axis of each array into keys of its own, such as "R" into "R@20"."""
    return {
        f"{name}@{cutoff}": value
        for name, values in figures.items()
        for cutoff, value in zip(cutoffs, values, strict=True)
    }


def _ratio(total: np.ndarray, count: np.ndarray | int, if_empty: float = math.nan) -> np.ndarray:
    return np.divide(total, count, out=np.full(total.shape, if_empty, float), where=count != 0)
