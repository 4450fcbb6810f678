"""Label frequencies from validation data, which the model cannot have memorised."""

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias import frequencies
from sgg_d2.debias.base import FittedScoring, PairPredictions
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.scored_image import ScoredImage


@DEBIASING_REGISTRY.register()
class HeldOut(FittedScoring):
    name = "held-out"
    split = "val"
    example_sums: Tensor
    training_counts: Tensor

    def __init__(self, num_predicates: int, prior_weight: float = 5.0) -> None:
        super().__init__(num_predicates)
        self.prior_weight = prior_weight
        self.register_buffer("example_sums", torch.zeros(2, num_predicates))
        self.register_buffer("training_counts", torch.zeros(num_predicates))

    @classmethod
    def build(cls, cfg: CfgNode) -> "HeldOut":
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES, cfg.MODEL.DEBIAS.PRIOR_WEIGHT)

    @property
    def label_frequencies(self) -> Tensor:
        # An imported model has no training counts, but the examples are a sample of the like.
        counts = self.training_counts if self.training_counts.any() else self.example_sums[1]
        means = frequencies.shrunk_means(self.example_sums, counts, self.prior_weight)
        return frequencies.with_background(means)

    def start_from(self, counts: Tensor, num_images: int) -> None:
        self.training_counts.copy_(counts)

    def measure(self, image: ScoredImage) -> Tensor:
        relations = np.unique(image.gt_relations, axis=0)
        is_example = frequencies.pairs_standing_for(image, relations)
        return frequencies.sum_examples(image, relations, is_example)

    def fit(self, sums: Tensor) -> None:
        self.example_sums.copy_(sums)
        self.is_fitted.fill_(sums[1].any())

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities / (self.label_frequencies + frequencies.EPSILON)
