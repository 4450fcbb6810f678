"""Label frequencies: the chance that a true relation was annotated, for each predicate.

The mean probability that a model gives a predicate on the pairs labelled with it estimates that
chance. The estimators differ in which pairs they take. All start from (2, K) *example sums*: the
summed probability and the number of examples.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias.base import TrainingPairs
from sgg_d2.structures.scored_image import ScoredImage

EPSILON = 1e-5


def sum_batch_examples(batch: TrainingPairs) -> Tensor:
    of_own_label = batch.logits.softmax(dim=1).gather(1, batch.labels[:, None])[:, 0]
    examples = torch.stack([of_own_label, torch.ones_like(of_own_label)])
    sums = examples.new_zeros(2, batch.logits.shape[1])
    return sums.index_add_(1, batch.labels, examples)[:, :-1]


def pairs_standing_for(image: ScoredImage, relations: np.ndarray) -> np.ndarray:
    """(P, M) which pairs are examples of (M, 3) relations.

    Given boxes stand for themselves, whatever label they got. A detection needs box and label.
    """
    subjects, objects = image.pairs.T
    if image.overlaps is None:
        return (subjects[:, None] == relations[:, 0]) & (objects[:, None] == relations[:, 1])
    matches = image.overlaps & (image.labels[:, None] == image.gt_labels)
    return matches[:, relations[:, 0]][subjects] & matches[:, relations[:, 1]][objects]


def sum_examples(image: ScoredImage, relations: np.ndarray, is_example: np.ndarray) -> Tensor:
    """Of the (P, M) pairs that count for each of (M, 3) relations."""
    probabilities = image.predicate_scores["biased"][:, :-1]
    rows, columns = is_example.nonzero()
    predicates, size = relations[columns, 2], probabilities.shape[1]
    totals = np.bincount(predicates, probabilities[rows, predicates], size)
    return torch.from_numpy(np.stack([totals, np.bincount(predicates, minlength=size)])).double()


def shrunk_means(sums: Tensor, training_counts: Tensor, prior_weight: float) -> Tensor:
    """(K,) means that lean on a prior as if it were `prior_weight` more examples.

    The prior is a straight line through log mean against log training count, so it also covers
    predicates without an example. Residuals are weighted by the root of the number of examples.
    """
    totals, counts = sums.double()
    x = training_counts.to(totals).log1p()
    y = (totals / counts.clamp(min=1)).clamp(min=1e-12).log()
    weights = counts / counts.sum().clamp(min=1)
    x, mean = x - weights @ x, weights @ y
    spread = weights @ x.square()
    slope = torch.where(spread > 1e-9, weights @ (x * y) / spread, 0)
    prior = (mean + slope * x).exp().clamp(max=1)
    shrunk = (totals + prior_weight * prior) / (counts + prior_weight)
    return torch.where(counts > 0, shrunk, prior).float()


def with_background(frequencies: Tensor) -> Tensor:
    """(K,) to (K + 1,). Background is never left unlabelled."""
    return F.pad(frequencies, (0, 1), value=1)
