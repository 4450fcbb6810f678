"""Computes mAP, METEOR and the recalls of relational captions, pooled over a whole data set.

Two pairs *overlap* by the smaller of their subjects' and their objects' IoU, whatever their
classes. A figure with a METEOR threshold is the mean over 0, 0.05, ..., 0.25. mAP is also the mean
over overlaps of 0.2 to 0.6, and the important recalls ask for 0.5. mAP, METEOR and image-recall are
meant for all pairs of an image, as `topic predict --top-k all` lists them.

Recalls and mAP come in a plain form, and as "reference-" in that of the code of Wang et al. (2021).
Compare only the latter with their tables. It differs in that:

- A recall is not hits over annotations, but the average precision of the hits in the data set's
  order. That is about the square of the plain recall, so 75 becomes 57.
- mAP goes image by image with the pairs shuffled, and not by falling likelihood.
- An annotation can be hit any number of times, and not only once.
- A prediction that is assigned annotation g misses if prediction g overlaps nothing.

P is the number of predicted relations, G of annotated ones, I of important ones and K of cutoffs. A
METEOR that cannot be known, for want of the program or of a sentence, is NaN.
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
    """Returns the mean, over recalls 0, 0.01, ..., 0.99, of the best precision from there on.

    Args:
        hits: a flag for each prediction, best first.
        num_truths: the number of annotations. The result is NaN if there are none.
    """
    if not num_truths:
        return math.nan
    ranks = np.flatnonzero(hits) + 1  # Precision peaks only at hits.
    precisions = np.arange(1, len(ranks) + 1) / ranks
    best_from = np.append(np.maximum.accumulate(precisions[::-1])[::-1], 0)
    hits_needed = -(-np.arange(_STEPS) * num_truths // _STEPS)
    return float(best_from[np.clip(hits_needed - 1, 0, len(ranks))].mean())


def plain_recall(hits: np.ndarray) -> float:
    """Returns the share of annotations that were found, from a flag for each of them."""
    return float(np.mean(hits)) if len(hits) else math.nan


def reference_recall(hits: np.ndarray) -> float:
    """Returns the recall as Wang et al. (2021) compute it, from a flag for each annotation.

    It is about the square of the plain recall, and depends on the order of the flags.
    """
    return average_precision(hits, len(hits))


OVERLAP_THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6)  # Of mAP.
_OVERLAP_TO_RECALL = 0.5


@dataclass
class ImportantMatches:
    """What an image's top predictions hold for each important relation, at each cutoff.

    Attributes:
        pair_found: (K, I) whether a prediction overlaps both of its boxes.
        triplet_found: (K, I) whether such a prediction also has its three names.
        meteor: (K, I) the METEOR of its sentence against the best such prediction.
    """

    pair_found: np.ndarray
    triplet_found: np.ndarray
    meteor: np.ndarray


@dataclass
class SentenceMatches:
    """The annotated relation that each of an image's predictions overlaps most.

    Attributes:
        assigned: (P,) the index of that relation.
        overlap: (P,) the overlap with it, as `pair_overlaps` gives it.
        meteor: (P,) the METEOR against its sentence.
        truth_meteor: (G,) the METEOR of each annotated sentence against all predicted ones.
    """

    assigned: np.ndarray
    overlap: np.ndarray
    meteor: np.ndarray
    truth_meteor: np.ndarray


def pair_overlaps(predicted: SceneGraph, truth: SceneGraph) -> np.ndarray:
    """Returns the (P, G) overlaps: the smaller of the subjects' IoU and the objects' IoU."""
    ious = inclusive_iou(_boxes(predicted), _boxes(truth))
    ours, theirs = pairs_of(predicted), pairs_of(truth)
    return np.minimum(*(ious[ours[:, end, None], theirs[:, end]] for end in (0, 1)))


def pairs_of(graph: SceneGraph) -> np.ndarray:
    """Returns the (R, 2) indices of the subject and the object of the graph's relations."""
    return np.array([(x.subject, x.object) for x in graph.relations], int).reshape(-1, 2)


def match_important(
    predicted: SceneGraph, truth: SceneGraph, cutoffs: Sequence[int], meteor: Meteor | None
) -> ImportantMatches:
    """Looks for each important relation of `truth` among the top predictions, at each cutoff."""
    is_important = np.array([bool(relation.importance) for relation in truth.relations], bool)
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
    """Assigns each prediction to an annotated relation, and compares their sentences."""
    written, wanted = _sentences(predicted), _sentences(truth)
    if None in written:  # These figures are defined over all pairs.
        meteor = None
    overlaps = pair_overlaps(predicted, truth)
    assigned = overlaps.argmax(axis=1) if wanted else np.zeros(len(written), int)
    overlap = overlaps.max(axis=1, initial=0)
    scores = np.zeros(len(written))
    for rank in np.flatnonzero(overlap >= min(OVERLAP_THRESHOLDS)):  # No other can be a hit.
        scores[rank] = _score(meteor, written[rank], [wanted[assigned[rank]]])
    truth_meteor = np.array([_score(meteor, sentence, written) for sentence in wanted])
    return SentenceMatches(assigned, overlap, scores, truth_meteor)


def _boxes(graph: SceneGraph) -> np.ndarray:
    return np.array([item.box for item in graph.objects], float).reshape(-1, 4)


def _sentences(graph: SceneGraph) -> list[str | None]:
    return [relation.sentence for relation in graph.relations]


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
    """What the metrics keep of one image.

    Attributes:
        important, sentences: the results of `match_important` and `match_sentences`.
        log_likelihoods: (P,) those of the predicted sentences, or NaN.
        shuffled: (P,) the predictions' indices, in an order that is independent of the ranking.
    """

    important: ImportantMatches
    sentences: SentenceMatches
    log_likelihoods: np.ndarray
    shuffled: np.ndarray


class RelationalCaptionMetrics:
    """Accumulates the metrics over a data set: call `update` for each image, then `compute`.

    Args:
        cutoffs: the K of the recalls.
        meteor: compares sentences. Without it, only the recalls that ignore them (R-ns) are known.
    """

    def __init__(self, cutoffs: Sequence[int] = CUTOFFS, meteor: Meteor | None = None) -> None:
        self.cutoffs = [checks.as_integer(cutoff, "each cutoff", 1) for cutoff in cutoffs]
        self.meteor = meteor
        self.images: dict[int, ScoredImage] = {}

    def update(
        self,
        truth: SceneGraph,
        predicted: SceneGraph,
        log_likelihoods: Sequence[float] | None = None,
        position: int | None = None,
    ) -> None:
        """Scores one image.

        Args:
            truth: the annotations, whose relations have a `sentence` and an `importance`.
            predicted: the relations, best first. A `sentence` is None where it was not decoded.
            log_likelihoods: one for each predicted sentence. Only the plain mAP needs them.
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
        """Returns the groups "relational_captions" and "important_relations", in percent.

        A figure that is unavailable or undefined is NaN.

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
            recalls = {}
            for row, k in enumerate(self.cutoffs):
                scores = _joined([image.meteor[row] for image in images])
                recalls[f"R@{k}"] = _mean_over_language(recall, scores)
                recalls[f"R-ns@{k}"] = recall(_joined([image.pair_found[row] for image in images]))
            recalls["mean"] = fmean(recalls.values()) if recalls else math.nan
            figures |= {f"{form}important-{name}": value for name, value in recalls.items()}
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
    """Returns the mAP by falling likelihood, where only an annotation's first hit counts."""
    likelihoods = _joined([image.log_likelihoods for image in images])
    if np.isnan(likelihoods).any():
        return math.nan
    order = np.argsort(-likelihoods, kind="stable")
    matches = [image.sentences for image in images]
    overlap = _joined([match.overlap for match in matches])[order]
    meteor = _joined([match.meteor for match in matches])[order]
    starts = np.cumsum([0, *(len(match.truth_meteor) for match in matches)])
    assigned = _joined([match.assigned + starts[at] for at, match in enumerate(matches)])[order]

    def first_claims(hits: np.ndarray) -> np.ndarray:
        claims, kept = np.flatnonzero(hits), np.zeros_like(hits)
        kept[claims[np.unique(assigned[claims], return_index=True)[1]]] = True
        return kept

    return fmean(average_precision(first_claims(h), num_truths) for h in _hits(overlap, meteor))


def _reference_map(images: list[ScoredImage], num_truths: int) -> float:
    """Returns the mAP as published: unsorted, and with any number of hits on an annotation."""
    overlap = _joined([_with_forced_misses(image) for image in images])
    meteor = _joined([image.sentences.meteor[image.shuffled] for image in images])
    return fmean(average_precision(hits, num_truths) for hits in _hits(overlap, meteor))


def _with_forced_misses(image: ScoredImage) -> np.ndarray:
    """Returns the shuffled overlaps, with an indexing mistake that the published figures have.

    A prediction that is assigned annotation g misses if prediction g overlaps nothing.
    """
    overlap = image.sentences.overlap[image.shuffled]
    is_forced = np.isin(image.sentences.assigned[image.shuffled], np.flatnonzero(overlap == 0))
    return np.where(is_forced, 0, overlap)


def _hits(overlap: np.ndarray, meteor: np.ndarray) -> list[np.ndarray]:
    """Returns the flags of the hits for every combination of the two kinds of threshold."""
    thresholds = product(OVERLAP_THRESHOLDS, LANGUAGE_THRESHOLDS)
    return [(overlap >= boxes) & (meteor > words) for boxes, words in thresholds]


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays) if arrays else np.zeros(0)
