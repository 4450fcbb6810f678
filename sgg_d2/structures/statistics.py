"""Defines the statistics of its training annotations that a model keeps."""

from dataclasses import dataclass

import numpy as np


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
