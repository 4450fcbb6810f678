"""Train-Est: the estimator of Elkan and Noto (2008), as Chiou et al. (2021) apply it."""

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias.base import FittedScoring, PairPredictions
from sgg_d2.debias.frequencies import pairs_standing_for, sum_examples, with_background
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.instances import host_copy
from sgg_d2.structures.scored_image import ScoredImage


@DEBIASING_REGISTRY.register()
class TrainEst(FittedScoring):
    """Divides by label frequencies that the trained model measures on its training data.

    The paper mentions neither option, but its figures were made with both.

    Args:
        num_predicates: K.
        lift_smallest: raise the smallest label frequency to the second smallest.
        renormalize: make the scores of each pair sum to 1.

    Attributes:
        example_sums: (2, K) each predicate's summed probability and number of examples.
    """

    name = "train-est"
    split = "train"
    how_to_prepare = "run `sgg-d2 fit-scorings --train DATA --train-est` on them"
    example_sums: Tensor

    def __init__(
        self, num_predicates: int, lift_smallest: bool = True, renormalize: bool = True
    ) -> None:
        super().__init__(num_predicates)
        self.lift_smallest = lift_smallest
        self.is_normalized = renormalize
        self.register_buffer("example_sums", torch.zeros(2, num_predicates))

    @classmethod
    def build(cls, cfg: CfgNode) -> "TrainEst":
        settings, head = cfg.MODEL.DEBIAS.TRAIN_EST, cfg.MODEL.RELATION_HEAD
        renormalize = settings.RENORMALIZE and not head.MULTI_LABEL
        return cls(head.NUM_PREDICATES, settings.LIFT_SMALLEST, renormalize)

    @property
    def label_frequencies(self) -> Tensor:
        """The (K + 1,) estimates. A predicate without examples gets the others' upper median."""
        totals, counts = self.example_sums
        means = (totals / counts).clamp(min=1e-20)
        num_known = int(host_copy(self.example_sums)[1].count_nonzero())
        median = torch.where(counts > 0, means, torch.inf).sort().values[num_known // 2]
        return with_background(torch.where(counts > 0, means, median))

    def measure(self, image: ScoredImage) -> Tensor:
        relations = np.unique(image.gt_relations, axis=0)
        is_example = self.find_examples(image, relations)
        if image.overlaps is None:  # As published, a pair that was not scored rules out its image.
            is_example &= is_example.any(axis=0).all()
        return sum_examples(image, relations, is_example)

    def find_examples(self, image: ScoredImage, relations: np.ndarray) -> np.ndarray:
        """Returns a (P, M) mask of the pairs that are examples of (M, 3) true relations."""
        return pairs_standing_for(image, relations)

    def fit(self, sums: Tensor) -> None:
        self.example_sums.copy_(sums)
        self.is_fitted.fill_(sums[1].any())

    def forward(self, pairs: PairPredictions) -> Tensor:
        divisors = self.label_frequencies
        if self.lift_smallest:
            divisors = divisors.clamp(min=divisors.sort().values[1])
        scores = pairs.probabilities / divisors
        return scores / scores.sum(dim=1, keepdim=True) if self.is_normalized else scores


@DEBIASING_REGISTRY.register()
class DefectiveTrainEst(TrainEst):
    """Reproduces the paper's SGDet row of Train-Est, with the defect that the reference has.

    It checks the predicate where the object's label is meant, and so averages only over the
    pairs that the biased model already gets right.
    """

    name = "train-est-defect"
    how_to_prepare = f"it is for SGDet only; {TrainEst.how_to_prepare}"

    def find_examples(self, image: ScoredImage, relations: np.ndarray) -> np.ndarray:
        if image.overlaps is None:
            return np.zeros((len(image.pairs), len(relations)), dtype=bool)
        subjects, objects = image.pairs.T
        matches = image.overlaps & (image.labels[:, None] == image.gt_labels)
        best = image.predicate_scores["biased"][:, :-1].argmax(axis=1)
        return (
            matches[:, relations[:, 0]][subjects]
            & image.overlaps[:, relations[:, 1]][objects]
            & (best[:, None] == relations[:, 2])
        )
