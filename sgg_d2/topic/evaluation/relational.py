"""mAP, METEOR and the recalls of relational captions, pooled over a whole data set.

P is the number of predicted relations, G of annotated ones, I of important ones and K of cutoffs.
A METEOR that cannot be known, for want of the program or of a sentence, is NaN.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, product
from statistics import fmean

import numpy as np

from sgg_d2.errors import InputError
from sgg_d2.evaluation.matching import inclusive_iou
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.evaluation.java import Meteor
from sgg_d2.utils import checks

_STEPS = 100


def average_precision(hits: np.ndarray, num_truths: int) -> float:
    """The mean, over recalls 0, 0.01, ..., 0.99, of the best precision at or beyond that recall."""
    if not num_truths:
        return math.nan
    ranks = np.flatnonzero(hits) + 1  # Precision peaks only at hits.
    precisions = np.arange(1, len(ranks) + 1) / ranks
    best_from = np.append(np.maximum.accumulate(precisions[::-1])[::-1], 0)
    hits_needed = -(-np.arange(_STEPS) * num_truths // _STEPS)
    return float(best_from[np.clip(hits_needed - 1, 0, len(ranks))].mean())


def plain_recall(hits: np.ndarray) -> float:
    """`hits` has a flag for each annotated item."""
    return float(np.mean(hits)) if len(hits) else math.nan


def reference_recall(hits: np.ndarray) -> float:
    """What Wang et al. (2021) report as recall: about its square, and dependent on the order."""
    return average_precision(hits, len(hits))


OVERLAP_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6)  # Of mAP.
_OVERLAP_TO_RECALL = 0.5


@dataclass
class ImportantMatches:
    """(K, I) each: what the top predictions hold for the important relations."""

    pair_found: np.ndarray
    triplet_found: np.ndarray
    meteor: np.ndarray


@dataclass
class SentenceMatches:
    """Each prediction is assigned the annotated relation that it overlaps most."""

    assigned: np.ndarray  # (P,)
    overlap: np.ndarray  # (P,)
    meteor: np.ndarray  # (P,) against the assigned sentence.
    truth_meteor: np.ndarray  # (G,) of an annotated sentence against all predicted ones.


def pair_overlaps(predicted: SceneGraph, truth: SceneGraph) -> np.ndarray:
    """(P, G) the smaller of the subjects' IoU and the objects' IoU."""
    ious = inclusive_iou(_boxes(predicted), _boxes(truth))
    ours, theirs = pairs_of(predicted), pairs_of(truth)
    return np.minimum(*(ious[ours[:, end, None], theirs[:, end]] for end in (0, 1)))


def pairs_of(graph: SceneGraph) -> np.ndarray:
    """(R, 2) positions of subjects and objects."""
    return np.array([(each.subject, each.object) for each in graph.relations], int).reshape(-1, 2)


def match_important(
    predicted: SceneGraph, truth: SceneGraph, cutoffs: Sequence[int], meteor: Meteor | None
) -> ImportantMatches:
    is_important = np.array([bool(each.importance) for each in truth.relations], bool)
    covers = pair_overlaps(predicted, truth)[:, is_important].T >= _OVERLAP_TO_RECALL
    sought = list(compress(zip(_sentences(truth), truth.triplets(), strict=True), is_important))
    sentences, triplets = _sentences(predicted), predicted.triplets()

    shape = len(cutoffs), len(sought)
    matches = ImportantMatches(np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape))
    for row, cutoff in enumerate(cutoffs):
        for column, (sentence, triplet) in enumerate(sought):
            ranks = np.flatnonzero(covers[column, :cutoff])
            matches.pair_found[row, column] = len(ranks) > 0
            matches.triplet_found[row, column] = any(triplets[rank] == triplet for rank in ranks)
            matches.meteor[row, column] = _score(meteor, sentence, [sentences[r] for r in ranks])
    return matches


def match_sentences(
    predicted: SceneGraph, truth: SceneGraph, meteor: Meteor | None
) -> SentenceMatches:
    written, wanted = _sentences(predicted), _sentences(truth)
    if None in written:  # These figures are defined over all pairs.
        meteor = None
    overlaps = pair_overlaps(predicted, truth)
    assigned = overlaps.argmax(axis=1) if wanted else np.zeros(len(written), int)
    overlap = overlaps.max(axis=1, initial=0)
    scores = np.zeros(len(written))
    for rank in np.flatnonzero(overlap >= min(OVERLAP_THRESHOLDS)):  # No other can be a hit.
        scores[rank] = _score(meteor, written[rank], [wanted[assigned[rank]]])
    of_truth = np.array([_score(meteor, sentence, written) for sentence in wanted])
    return SentenceMatches(assigned, overlap, scores, of_truth)


def _boxes(graph: SceneGraph) -> np.ndarray:
    return np.array([item.box for item in graph.objects], float).reshape(-1, 4)


def _sentences(graph: SceneGraph) -> list[str | None]:
    return [each.sentence for each in graph.relations]


def _score(meteor: Meteor | None, hypothesis: str | None, references: list[str | None]) -> float:
    if meteor is None or hypothesis is None or None in references:
        return math.nan
    return meteor.score(hypothesis, filter(None, references))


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
