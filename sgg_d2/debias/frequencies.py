"""Estimates label frequencies: for each predicate, the chance that a true relation was annotated.

The mean probability that a model gives a predicate on the pairs labelled with it estimates that
chance. The estimators differ in which pairs they take. All start from (2, K) *example sums*: the
summed probability and the number of examples.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias.base import TrainingPairs, predicate_probabilities
from sgg_d2.structures.scored_image import ScoredImage

EPSILON = 1e-5


def sum_batch_examples(batch: TrainingPairs) -> Tensor:
    """Returns the (2, K) example sums of the annotated pairs of a training batch."""
    if (is_true := batch.all_labels) is not None:
        probabilities = predicate_probabilities(batch.logits, is_multi_label=True)[:, :-1]
        return torch.stack([probabilities * is_true, is_true.float()]).sum(dim=1)
    probabilities = batch.logits.softmax(dim=1).gather(1, batch.labels[:, None])[:, 0]
    examples = torch.stack([probabilities, torch.ones_like(probabilities)])
    sums = examples.new_zeros(2, batch.logits.shape[1])
    return sums.index_add_(1, batch.labels, examples)[:, :-1]


def pairs_standing_for(image: ScoredImage, relations: np.ndarray) -> np.ndarray:
    """Returns a (P, M) mask of the predicted pairs that are examples of (M, 3) true relations.

    A given box stands for itself, whatever label it got. A detection must match in box and label.
    """
    subjects, objects = image.pairs.T
    if image.overlaps is None:
        return (subjects[:, None] == relations[:, 0]) & (objects[:, None] == relations[:, 1])
    matches = image.overlaps & (image.labels[:, None] == image.gt_labels)
    return matches[:, relations[:, 0]][subjects] & matches[:, relations[:, 1]][objects]


def sum_examples(image: ScoredImage, relations: np.ndarray, is_example: np.ndarray) -> Tensor:
    """Returns an image's (2, K) example sums, for a (P, M) mask of pairs by (M, 3) relations."""
    probabilities = image.predicate_scores["biased"][:, :-1]
    rows, columns = is_example.nonzero()
    predicates, size = relations[columns, 2], probabilities.shape[1]
    totals = np.bincount(predicates, probabilities[rows, predicates], size)
    return torch.from_numpy(np.stack([totals, np.bincount(predicates, minlength=size)])).double()


def shrunk_means(sums: Tensor, training_counts: Tensor, prior_weight: float) -> Tensor:
    """Shrinks mean probabilities towards a prior, as if that were `prior_weight` more examples.

    The prior is a straight line through log mean against log training count, so it also covers
    predicates without an example. Residuals are weighted by the root of the number of examples.

    Args:
        sums: (2, K) example sums.
        training_counts: (K,) the number of training relations with each predicate.
        prior_weight: with 0, only predicates without an example get the prior.

    Returns:
        The (K,) label frequencies.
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
    """Appends 1 to (K,) label frequencies, since background is never left unlabelled."""
    return F.pad(frequencies, (0, 1), value=1)
