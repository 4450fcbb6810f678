"""Finds runs of consecutive images in which two predicates are exchanged.

For two predicates, each image casts a vote: how much better its relations would fit if the two
were exchanged. A run is a stretch whose votes add up to more than chance allows.

Chance is measured on the votes themselves, as Karlin and Altschul (1990) do for protein sequences.
Let t be the positive number for which exp(t * vote) has the mean 1. If the N votes came in a random
order, some stretch would reach the sum S with a probability of at most about N * exp(-t * S). That
holds however good or bad the fits are. S is set so that all searches, of every two predicates in
every order of the images, share one small chance.
"""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from sgg_d2.audit.layout import LEAST_EXAMPLES
from sgg_d2.utils.progress import progress

FALSE_ALARM_RATE = 0.01  # The chance of any run at all, if errors have nothing to do with order.
# The relations of one image err together, so an image is never surer than 20 to 1.
_LARGEST_VOTE = 3.0
_VOTE_STEP = 0.1
# Fewer images may all show one odd scene. In a small set, a twentieth of them is enough.
_LEAST_LENGTH = 20
_LEAST_IMAGES = 3  # In which each of the two predicates has to look like the other.
_FLOODED_RATIO = 3  # A tenth of a predicate that is less far ahead cannot swamp the other.


@dataclass(frozen=True, eq=False)
class Run:
    """A stretch of images in which two predicates look exchanged.

    Attributes:
        order: the name of the order in which the images are consecutive.
        first, last: the ranks, in that order, of its first and last image.
        predicates: the numbers of the two predicates.
        rows: the stretch's relations that have one of them.
        share: how many of those fit the other predicate better, from 0 to 1.
    """

    order: str
    first: int
    last: int
    predicates: tuple[int, int]
    rows: np.ndarray
    share: float


def find_runs(
    predicates: np.ndarray,
    ranks: Mapping[str, np.ndarray],
    fits: Mapping[str, np.ndarray],
    is_trusted: np.ndarray,
) -> list[Run]:
    """Returns the runs among R relations, the clearest first. No relation is in two of them.

    Args:
        predicates: (R,) each relation's predicate, from 0 to P, or -1 if it is not judged.
        ranks: for each order of the images, the (R,) rank of each relation's image.
        fits: for each order, (R, P) how well each predicate fits each relation.
        is_trusted: (R,) the relations that are not already thought to lie in a run.
    """
    num_predicates = next(iter(fits.values())).shape[1]
    rows_of = [np.flatnonzero(predicates == number) for number in range(num_predicates)]
    common = [number for number, rows in enumerate(rows_of) if len(rows) >= LEAST_EXAMPLES]
    shortest = min(_LEAST_LENGTH, max(rank.max() for rank in ranks.values()) / 20)
    searches = [(order, pair) for order in ranks for pair in combinations(common, 2)]

    def search(number: int) -> tuple[float, Run] | None:
        order, (a, b) = searches[number]
        rows = np.concatenate([rows_of[a], rows_of[b]])
        gains = np.nan_to_num(fits[order][rows, a] - fits[order][rows, b])
        gains[: len(rows_of[a])] *= -1
        rank = ranks[order][rows]
        sides, misfits = (predicates[rows] == a, predicates[rows] == b), gains > 0
        if not (stretch := _clearest_stretch(rank, gains, FALSE_ALARM_RATE / len(searches))):
            return None
        total, first, last = stretch
        inside = (first <= rank) & (rank <= last)
        elsewhere = ~inside & is_trusted[rows]
        # If the clearest is no exchange, then scenes alone can give as many votes as any other has.
        if last - first + 1 < shortest or not _is_exchange(sides, misfits, inside, elsewhere, rank):
            return None
        share = float(misfits[inside].mean())
        return total, Run(order, first, last, (a, b), np.sort(rows[inside]), share)

    # One exchange also disturbs the votes of other pairs and orders. So the clearest run is taken
    # out first, and every search is repeated when its turn comes.
    numbers = progress(range(len(searches)), "Looking for runs", leave=False)
    queue = sorted((-found[0], number) for number in numbers if (found := search(number)))
    runs = []
    while queue:
        expected, number = heapq.heappop(queue)
        if found := search(number):
            total, run = found
            if total >= -expected:
                runs.append(run)
                for predicate in run.predicates:
                    rows_of[predicate] = np.setdiff1d(rows_of[predicate], run.rows)
            heapq.heappush(queue, (-total, number))
    return runs


def find_floods(predicates: np.ndarray, ranks: Mapping[str, np.ndarray]) -> np.ndarray:
    """Returns (R,) which relations lie in a stretch where their predicate outnumbers a common one.

    If a common predicate is exchanged with a rare one, most of the rare one's examples are wrong,
    and nothing true can be learnt from them. Their number gives them away. It is no proof, since
    a stretch of other scenes does the same. The arguments are those of `find_runs`.
    """
    rows_of = [np.flatnonzero(predicates == number) for number in range(predicates.max() + 1)]
    common = sorted((rows for rows in rows_of if len(rows) >= LEAST_EXAMPLES), key=len)
    pairs = [(a, b) for a, b in combinations(common, 2) if len(b) >= _FLOODED_RATIO * len(a)]
    is_flood = np.zeros(len(predicates), bool)
    for rank, (rare, usual) in product(ranks.values(), pairs):
        while stretch := _clearest_stretch(
            rank[np.concatenate([rare, usual])],
            np.repeat([1.0, -1.0], [len(rare), len(usual)]),
            FALSE_ALARM_RATE / len(pairs),
        ):
            inside = (stretch[1] <= rank[rare]) & (rank[rare] <= stretch[2])
            is_flood[rare[inside]], rare = True, rare[~inside]
    return is_flood


def _is_exchange(
    sides: tuple[np.ndarray, np.ndarray],
    misfits: np.ndarray,
    inside: np.ndarray,
    elsewhere: np.ndarray,
    ranks: np.ndarray,
) -> bool:
    """Says whether each of two predicates looks like the other in a stretch, and only there.

    Neighbouring photographs often show one scene, and an unusual scene can make one predicate look
    like another. Only in an exchange does the other, in the same images, also look like the one.

    Args:
        sides: (N,) which of N relations have the first predicate, and (N,) which the second.
        misfits: (N,) which fit the other predicate better.
        inside, elsewhere: (N,) which are in the stretch, and (N,) which it is compared with.
        ranks: (N,) their images.
    """
    spans = []
    for side in sides:
        images = np.unique(ranks[side & inside & misfits])
        if len(images) < _LEAST_IMAGES or not elsewhere[side].any():
            return False
        if misfits[side & inside].mean() < 2 / 3 or misfits[side & elsewhere].mean() >= 1 / 2:
            return False
        spans.append(np.quantile(images, [0.1, 0.9]))
    return max(start for start, _ in spans) <= min(end for _, end in spans)


def _clearest_stretch(
    ranks: np.ndarray, gains: np.ndarray, error_rate: float
) -> tuple[float, int, int] | None:
    """Returns the stretch with the most votes, if they are beyond chance.

    Args:
        ranks: (N,) the rank of each relation's image.
        gains: (N,) how much better each relation would fit after the exchange.
        error_rate: the chance that may be taken of finding one in a random order.

    Returns:
        The sum of its votes and the ranks of its first and last image.
    """
    images, image_of = np.unique(ranks, return_inverse=True)
    votes = np.bincount(image_of, gains.clip(-_LARGEST_VOTE, _LARGEST_VOTE))
    votes = votes.clip(-_LARGEST_VOTE, _LARGEST_VOTE)
    if votes.sum() >= 0 or votes.max() <= 0:
        return None
    needed = np.log(len(votes) / error_rate) / _tilt(votes)
    total, start, stop = _largest_sum(votes, 0, len(votes))
    while total >= needed:
        gap, gap_start, gap_stop = _largest_sum(-votes, start, stop)
        if gap < needed:
            return total, int(images[start]), int(images[stop - 1])
        # Two runs have outweighed the sound images between them.
        before, after = _largest_sum(votes, start, gap_start), _largest_sum(votes, gap_stop, stop)
        total, start, stop = max(before, after)
    return None


def _largest_sum(values: np.ndarray, low: int, high: int) -> tuple[float, int, int]:
    """Returns the sum, start and stop of the slice of `values[low:high]` with the largest sum."""
    sums = np.concatenate([[0], values[low:high].cumsum()])
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    start = stop - int(sums[stop::-1].argmin())
    return float(sums[stop] - sums[start]), low + start, low + stop


def _tilt(votes: np.ndarray) -> float:
    """Finds by bisection the t > 0 for which exp(t * votes) has the mean 1, or a bit less."""
    steps, counts = np.unique(np.ceil(votes / _VOTE_STEP), return_counts=True)
    low, high = 1e-6, 10.0
    for _ in range(16):
        middle = (low + high) / 2
        is_below = counts @ np.exp(middle * _VOTE_STEP * steps) < len(votes)
        low, high = (middle, high) if is_below else (low, middle)
    return low
