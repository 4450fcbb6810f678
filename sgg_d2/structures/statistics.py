"""Defines the statistics of its training annotations that a model keeps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

# It decides the keys of a new model's weights. If it rose, stored sparse tables would not load.
MAX_DENSE_ENTRIES = 20_000_000


@dataclass(frozen=True, eq=False)
class TripletCounts:
    """How often each triplet of labels is annotated.

    Attributes:
        triplets: (T, 3) distinct rows of subject label, predicate, object label.
        counts: (T,).
    """

    triplets: np.ndarray
    counts: np.ndarray

    def per_predicate(self, num_predicates: int) -> np.ndarray:
        """Returns the (num_predicates,) number of relations that have each predicate."""
        return np.bincount(self.triplets[:, 1], self.counts, num_predicates).astype(np.int64)

    def unseen(self, triplets: np.ndarray) -> np.ndarray:
        """Returns the rows of (M, 3) `triplets` that were never counted: the zero-shot ones."""
        seen = set(map(tuple, self.triplets.tolist()))
        return triplets[[tuple(row) not in seen for row in triplets.tolist()]]


@dataclass(frozen=True, eq=False)
class Cooccurrences:
    """What is found together in the training images, for C classes and K predicates.

    Attributes:
        classes: (C, C) the images with both classes, and on the diagonal with two of that class.
        images_per_class, objects_per_class: (C,).
        predicates: (K, K) the images with both predicates, and likewise on the diagonal.
        triplets: the relations of these images.
    """

    classes: np.ndarray
    images_per_class: np.ndarray
    objects_per_class: np.ndarray
    predicates: np.ndarray
    triplets: TripletCounts


@dataclass(frozen=True, eq=False)
class EdgeType:
    """One type of edge in a graph of what is known of classes and predicates.

    Attributes:
        name: what the edges mean, such as "is a".
        senders, receivers: "class" or "predicate".
        weights: (senders, receivers) without background, and 0 where there is no edge.
    """

    name: str
    senders: str
    receivers: str
    weights: np.ndarray


def is_too_large_for_dense(shape: Sequence[int]) -> bool:
    """Says whether a table of this shape by pair of labels is to hold only the seen pairs."""
    return math.prod(shape) > MAX_DENSE_ENTRIES


@dataclass(frozen=True, eq=False)
class SparseLabelPairCounts:
    """The (C + 1, C + 1, K + 1) counts of `count_label_pairs`, as only what was seen.

    Like the array, it gives rows for `counts[subject_labels, object_labels]`. `np.asarray` spells
    it out whole.

    Attributes:
        shape: that of the array.
        positions: (T,) ascending places in the flattened array.
        counts: (T,) how often each was seen. The 1 that background starts at is not included.
    """

    shape: tuple[int, int, int]
    positions: np.ndarray
    counts: np.ndarray

    def __getitem__(self, labels: tuple[ArrayLike, ArrayLike]) -> np.ndarray:
        pairs = np.ravel_multi_index(tuple(map(np.asarray, labels)), self.shape[:2])
        return self.rows(pairs.ravel()).reshape(*pairs.shape, self.shape[2])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        dense = np.zeros(self.shape, dtype or np.int64)
        dense.reshape(-1)[self.positions] = self.counts
        dense[..., -1] += 1
        return dense

    def rows(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the (P, K + 1) counts of (P,) pairs, numbered subject * (C + 1) + object."""
        width = self.shape[2]
        starts, ends = np.searchsorted(self.positions, [pairs * width, (pairs + 1) * width])
        sizes = ends - starts
        # All the ranges from a start to its end, one after another.
        entries = np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)
        rows = np.zeros((len(pairs), width), np.int64)
        owners = np.arange(len(pairs)).repeat(sizes)
        rows[owners, self.positions[entries] % width] = self.counts[entries]
        rows[:, -1] += 1
        return rows

    def related_pairs(self) -> np.ndarray:
        """Returns the (S,) ascending numbers, as for `rows`, of the pairs that have a relation."""
        pairs, predicates = np.divmod(self.positions, self.shape[2])
        return np.unique(pairs[predicates < self.shape[2] - 1])


LabelPairCounts = np.ndarray | SparseLabelPairCounts
