"""Weighs the doubt about single relations, from how well a judge finds that predicates fit them.

A judge is the layouts of the data set itself, or a trained model. `layout.py` defines a fit.
A doubt is the logarithm of the odds that a label is wrong: those of a slip, plus the evidence.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sgg_d2.audit.layout import LEAST_EXAMPLES

_SLIP_RATE, _HIGHEST_RATE = 0.005, 0.3
_MOST_EVIDENCE = np.log(100)  # Boxes can mislead, so no judge is surer than 100 to 1.
_PRIOR_COUNT = 100  # Sound relations that are assumed, so that a few slips make no high rate.


def log_odds(chance: np.ndarray | float) -> np.ndarray:
    """Turns probabilities into the logarithms of their odds."""
    return np.log(chance / (1 - chance))


def bounded(evidence: np.ndarray) -> np.ndarray:
    """Keeps log likelihood ratios in their order, and within what a judge can know. NaN gives 0."""
    return _MOST_EVIDENCE * np.tanh(np.nan_to_num(evidence) / _MOST_EVIDENCE)


@dataclass(frozen=True, eq=False)
class Opinion:
    """What one judge says of R relations and P predicates. NaN stands where it cannot tell.

    Attributes:
        predicates: (R,) each relation's predicate, from 0 to P, or -1 if it is not judged.
        fits: (R, P) how well each predicate fits each relation's pair.
        reverse_fits: (R, P) the same with subject and object exchanged.
    """

    predicates: np.ndarray
    fits: np.ndarray
    reverse_fits: np.ndarray

    @cached_property
    def fit(self) -> np.ndarray:
        """(R,) how well each relation's own predicate fits."""
        return self._own(self.fits)

    @cached_property
    def direction(self) -> np.ndarray:
        """(R,) how much better each relation fits as it is labelled than the other way round."""
        return self.fit - self._own(self.reverse_fits)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """For each of the P predicates, the rows of its relations that the judge can tell of."""
        judged = np.where(np.isnan(self.fit), -1, self.predicates)
        return [np.flatnonzero(judged == number) for number in range(self.fits.shape[1])]

    @cached_property
    def is_one_way(self) -> np.ndarray:
        """(P,) whether a predicate's pairs mostly show which object is the subject."""
        return self._medians(self.direction) > 1

    @cached_property
    def is_telling(self) -> np.ndarray:
        """(P,) whether the judge knows a predicate's pairs from others, as far as that can show."""
        return ~(self._medians(self.fit) <= 0)

    @cached_property
    def misfit_doubts(self) -> np.ndarray:
        """(R,) the doubt that comes from a predicate that does not fit its pair."""
        evidence = np.where(self.is_telling[self.predicates], -self.fit, np.nan)
        return np.where(np.isnan(evidence), -np.inf, log_odds(_SLIP_RATE) + bounded(evidence))

    @cached_property
    def reversal_doubts(self) -> np.ndarray:
        """(R,) the doubt that comes from a relation that fits better the other way round."""
        doubts = np.full(len(self.predicates), -np.inf)
        for number in np.flatnonzero(self.is_one_way):
            direction = self.direction[self.groups[number]]
            # Half of the reversed labels point backwards as clearly as the median points forwards.
            num_reversed = 2 * np.sum(direction < -np.median(direction))
            rate = np.clip(
                num_reversed / (len(direction) + _PRIOR_COUNT), _SLIP_RATE, _HIGHEST_RATE
            )
            doubts[self.groups[number]] = log_odds(rate) + bounded(-direction)
        return doubts

    @cached_property
    def doubts(self) -> np.ndarray:
        """(R,) the larger of the two doubts."""
        return np.maximum(self.misfit_doubts, self.reversal_doubts)

    def likeliest(self, fits: np.ndarray) -> np.ndarray:
        """Returns the predicates that the judge would give to pairs with these (..., P) fits."""
        return np.nanargmax(fits + self._log_counts, axis=-1)

    def outliers(self) -> np.ndarray:
        """Returns (R,) which relations are not to be learnt from, as they may well be wrong.

        They are the tenth of each predicate that fits worst, and those that look reversed.
        """
        is_outlier = self.is_one_way[self.predicates] & (self.direction < -1)
        for rows in self.groups:
            is_outlier[rows[np.argsort(self.fit[rows], kind="stable")[: len(rows) // 10]]] = True
        return is_outlier

    @cached_property
    def _log_counts(self) -> np.ndarray:
        return np.log([len(rows) + 1 for rows in self.groups])

    def _own(self, fits: np.ndarray) -> np.ndarray:
        return np.where(self.predicates < 0, np.nan, fits[np.arange(len(fits)), self.predicates])

    def _medians(self, values: np.ndarray) -> np.ndarray:
        """Returns (P,) the median of (R,) values for each predicate, or NaN for a rare one."""
        return np.array(
            [np.median(values[x]) if len(x) >= LEAST_EXAMPLES else np.nan for x in self.groups]
        )
