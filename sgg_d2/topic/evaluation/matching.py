"""One image's ranked sentences against its annotated ones.

P is the number of predicted relations, G of annotated ones, I of important ones and K of cutoffs.
A METEOR that cannot be known, for want of the program or of a sentence, is NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from sgg_d2.evaluation.matching import inclusive_iou
from sgg_d2.structures import SceneGraph
from sgg_d2.topic.evaluation.meteor import Meteor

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
