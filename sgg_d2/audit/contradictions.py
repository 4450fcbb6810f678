"""Finds two labels of the same two objects that cannot both be true.

Which predicates hold one way only, and which are opposites, is learnt from the data set.
"""

from dataclasses import dataclass

import numpy as np

from sgg_d2.audit.doubts import Opinion
from sgg_d2.audit.labels import Labels
from sgg_d2.data.records import runs

_HABIT = 0.1  # What a tenth of a predicate's relations do is the set's custom, and no mistake.
_OFTEN = 0.2
_CLEARLY = 2.0  # A difference of fits: about 7 to 1.


@dataclass(frozen=True)
class Contradiction:
    """Two relations between the same two objects, of which one must be wrong.

    Attributes:
        kind: "both ways" for one predicate in both directions, or "opposites" for two opposite
            predicates in one direction.
        worse, better: the rows of the relation that fits less, and of the other.
    """

    kind: str
    worse: int
    better: int


def find_opposites(opinion: Opinion) -> np.ndarray:
    """Returns (P, P) which predicates are opposites.

    Each of two opposites fits the other's pairs only in reverse, and one of them is often the
    likeliest predicate of those reversed pairs.
    """
    size = len(opinion.groups)
    turns, mirrors = np.zeros((2, size, size), bool)
    for number in np.flatnonzero(opinion.is_one_way):
        rows = opinion.groups[number]
        forward, backward = (
            np.median(np.nan_to_num(fits[rows]), axis=0)
            for fits in (opinion.fits, opinion.reverse_fits)
        )
        turns[number] = (forward < 0) & (backward > forward + _CLEARLY)
        likeliest = opinion.likeliest(opinion.reverse_fits[rows])
        mirrors[number] = np.bincount(likeliest, minlength=size) > _OFTEN * len(rows)
    return turns & turns.T & (mirrors | mirrors.T)


def find_contradictions(
    labels: Labels, opinion: Opinion, opposites: np.ndarray
) -> list[Contradiction]:
    """Returns the pairs that are labelled both ways, and then those with opposite predicates.

    Args:
        labels: the data set.
        opinion: what its layouts say of it.
        opposites: the result of `find_opposites`.
    """
    predicates, num_predicates = opinion.predicates, len(opposites)
    subjects, objects = labels.pairs.T
    num_boxes = len(labels.table.boxes)
    keys, reverse_keys = subjects * num_boxes + objects, objects * num_boxes + subjects
    # A repeated relation is looked at once.
    rows = np.flatnonzero((predicates >= 0) & (subjects != objects))
    rows = rows[np.unique(keys[rows] * num_predicates + predicates[rows], return_index=True)[1]]
    counts = np.bincount(predicates[rows], minlength=num_predicates)
    direction, found = np.nan_to_num(opinion.direction), []
    for kind, wanted, clashes in (
        ("both ways", reverse_keys, np.diag(opinion.is_one_way)),
        ("opposites", keys, opposites),
    ):
        first, second = rows[_matches(wanted[rows], keys[rows])]
        together = np.zeros_like(clashes, int)
        np.add.at(together, (predicates[first], predicates[second]), 1)
        is_wrong = clashes & (together <= np.maximum(_HABIT * np.minimum.outer(counts, counts), 2))
        chosen = is_wrong[predicates[first], predicates[second]] & (first < second)
        for both in zip(first[chosen].tolist(), second[chosen].tolist(), strict=True):
            found.append(Contradiction(kind, *sorted(both, key=direction.__getitem__)))
    return found


def _matches(wanted: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Returns (2, M) all positions i and j at which `wanted[i]` is `keys[j]`. `keys` is sorted."""
    starts = np.searchsorted(keys, wanted)
    lengths = np.searchsorted(keys, wanted, side="right") - starts
    return np.stack([np.arange(len(wanted)).repeat(lengths), runs(starts, lengths)])
