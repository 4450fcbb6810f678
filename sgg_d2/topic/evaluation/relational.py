"""mAP, METEOR and the recalls of relational captions, pooled over a whole data set."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.evaluation.hits import average_precision, plain_recall, reference_recall
from sgg_d2.topic.evaluation.matching import (
    OVERLAP_THRESHOLDS,
    ImportantMatches,
    SentenceMatches,
    match_important,
    match_sentences,
    pairs_of,
)
from sgg_d2.topic.evaluation.meteor import Meteor
from sgg_d2.utils import checks

CUTOFFS = (20, 50, 100)
LANGUAGE_THRESHOLDS = (0, 0.05, 0.1, 0.15, 0.2, 0.25)
REFERENCE = "reference-"  # Before the name of a figure in the form that Wang et al. (2021) report.

Figures = dict[str, float]
_Recall = Callable[[np.ndarray], float]
_RECALLS: dict[str, _Recall] = {"": plain_recall, REFERENCE: reference_recall}


@dataclass
class ScoredImage:
    important: ImportantMatches
    sentences: SentenceMatches
    log_likelihoods: np.ndarray  # (P,) or NaN.
    shuffled: np.ndarray  # (P,) the ranks in an order that owes nothing to the ranking.


class RelationalCaptionMetrics:
    """Call `update` for each image, then `compute`. Without `meteor`, only R-ns is available."""

    def __init__(self, cutoffs: Sequence[int] = CUTOFFS, meteor: Meteor | None = None) -> None:
        self.cutoffs = [checks.as_integer(each, "each cutoff", 1) for each in cutoffs]
        self.meteor = meteor
        self.images: dict[int, ScoredImage] = {}

    def update(
        self,
        truth: SceneGraph,
        predicted: SceneGraph,
        log_likelihoods: Sequence[float] | None = None,
        position: int | None = None,
    ) -> None:
        """Adds an image.

        Args:
            truth: its relations have a `sentence` and an `importance`.
            predicted: best first. A `sentence` is None where it was not decoded.
            log_likelihoods: of each predicted sentence. Only the plain mAP needs them.
            position: the image's place in the data set, if images come in another order.
        """
        position = len(self.images) if position is None else position
        count = len(predicted.relations)
        if log_likelihoods is not None and len(log_likelihoods) != count:
            raise InputError(f"{count} relations, but {len(log_likelihoods)} log-likelihoods")
        by_pair = np.lexsort(pairs_of(predicted).T)
        self.images[position] = ScoredImage(
            match_important(predicted, truth, self.cutoffs, self.meteor),
            match_sentences(predicted, truth, self.meteor),
            np.array([math.nan] * count if log_likelihoods is None else log_likelihoods, float),
            np.random.default_rng(position).permutation(by_pair),
        )

    def compute(self, triplets: bool = False) -> dict[str, Figures]:
        """Two groups of figures, in percent. One that is unavailable or undefined is NaN.

        Args:
            triplets: adds "important-triplet-R@K", for which all three names must be right.
        """
        images = [self.images[position] for position in sorted(self.images)]
        important = self._important_figures([image.important for image in images], triplets)
        groups = {
            "relational_captions": _sentence_figures(images),
            "important_relations": important,
        }
        return {
            group: {name: 100 * value for name, value in figures.items()}
            for group, figures in groups.items()
        }

    def _important_figures(self, images: list[ImportantMatches], triplets: bool) -> Figures:
        figures: Figures = {}
        for form, recall in _RECALLS.items():
            own = {}
            for row, k in enumerate(self.cutoffs):
                scores = _joined([image.meteor[row] for image in images])
                own[f"R@{k}"] = _mean_over_language(recall, scores)
                own[f"R-ns@{k}"] = recall(_joined([image.pair_found[row] for image in images]))
            own["mean"] = fmean(own.values()) if own else math.nan
            figures |= {f"{form}important-{name}": value for name, value in own.items()}
        for row, k in enumerate(self.cutoffs if triplets else ()):
            hits = _joined([image.triplet_found[row] for image in images])
            figures[f"important-triplet-R@{k}"] = plain_recall(hits)
        return figures


def _sentence_figures(images: list[ScoredImage]) -> Figures:
    scores = _joined([image.sentences.truth_meteor for image in images])
    is_known = len(scores) > 0 and not np.isnan(scores).any()
    return {
        "mAP": _plain_map(images, len(scores)) if is_known else math.nan,
        "METEOR": float(scores.mean()) if is_known else math.nan,
        "image-recall": _mean_over_language(plain_recall, scores),
        REFERENCE + "mAP": _reference_map(images, len(scores)) if is_known else math.nan,
        REFERENCE + "image-recall": _mean_over_language(reference_recall, scores),
    }


def _mean_over_language(recall: _Recall, scores: np.ndarray) -> float:
    if np.isnan(scores).any():
        return math.nan
    return fmean(recall(scores > threshold) for threshold in LANGUAGE_THRESHOLDS)


def _plain_map(images: list[ScoredImage], num_truths: int) -> float:
    """Predictions go by falling likelihood, and only the first to hit an annotation counts."""
    likelihoods = _joined([image.log_likelihoods for image in images])
    if np.isnan(likelihoods).any():
        return math.nan
    order = np.argsort(-likelihoods, kind="stable")
    matches = [image.sentences for image in images]
    overlap = _joined([each.overlap for each in matches])[order]
    meteor = _joined([each.meteor for each in matches])[order]
    starts = np.cumsum([0, *(len(each.truth_meteor) for each in matches)])
    assigned = _joined([each.assigned + starts[at] for at, each in enumerate(matches)])[order]

    def first_claims(hits: np.ndarray) -> np.ndarray:
        claims, kept = np.flatnonzero(hits), np.zeros_like(hits)
        kept[claims[np.unique(assigned[claims], return_index=True)[1]]] = True
        return kept

    return fmean(average_precision(first_claims(h), num_truths) for h in _hits(overlap, meteor))


def _reference_map(images: list[ScoredImage], num_truths: int) -> float:
    """Predictions go image by image, unsorted, and may hit an annotation any number of times."""
    overlap = _joined([_with_forced_misses(image) for image in images])
    meteor = _joined([image.sentences.meteor[image.shuffled] for image in images])
    return fmean(average_precision(hits, num_truths) for hits in _hits(overlap, meteor))


def _with_forced_misses(image: ScoredImage) -> np.ndarray:
    """The shuffled overlaps, with the slip of an index that the published figures contain.

    A prediction that is assigned annotation g misses if prediction g overlaps nothing.
    """
    overlap = image.sentences.overlap[image.shuffled]
    is_forced = np.isin(image.sentences.assigned[image.shuffled], np.flatnonzero(overlap == 0))
    return np.where(is_forced, 0, overlap)


def _hits(overlap: np.ndarray, meteor: np.ndarray) -> list[np.ndarray]:
    thresholds = product(OVERLAP_THRESHOLDS, LANGUAGE_THRESHOLDS)
    return [(overlap >= boxes) & (meteor > words) for boxes, words in thresholds]


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays) if arrays else np.zeros(0)
