"""Two scorings that estimate label frequencies on examples that the model cannot have memorised.

A model that knows its training data by heart gives every label there a probability near 1, so the
estimates of DLFE and Train-Est are then too high.

The layout prior is fitted to all training annotations beforehand, so a model that has one has
already seen what "dlfe-first-sight" measures.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias import frequencies
from sgg_d2.debias.base import FittedScoring, PairPredictions, Scoring, TrainingPairs
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.instances import host_copy
from sgg_d2.structures.scored_image import ScoredImage


class _ShrunkScoring(Scoring):
    """Divides by label frequencies that are shrunk towards a prior, since examples are few.

    Attributes:
        prior_weight: how many examples the prior counts for; see `shrunk_means`.
        example_sums: (2, K) each predicate's summed probability and number of examples.
        training_counts: (K,) the number of training relations with each predicate.
    """

    example_sums: Tensor
    training_counts: Tensor

    def __init__(self, num_predicates: int, prior_weight: float = 5.0) -> None:
        super().__init__(num_predicates)
        self.prior_weight = prior_weight
        self.register_buffer("example_sums", torch.zeros(2, num_predicates))
        self.register_buffer("training_counts", torch.zeros(num_predicates))

    @classmethod
    def build(cls, cfg: CfgNode) -> Any:
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES, cfg.MODEL.DEBIAS.PRIOR_WEIGHT)

    @property
    def label_frequencies(self) -> Tensor:
        """The (K + 1,) estimates, with 1 for background."""
        # An imported model has no training counts, but the examples are a sample of the like.
        has_counts = host_copy(self.training_counts).any()
        counts = self.training_counts if has_counts else self.example_sums[1]
        means = frequencies.shrunk_means(self.example_sums, counts, self.prior_weight)
        return frequencies.with_background(means)

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities / (self.label_frequencies + frequencies.EPSILON)


@DEBIASING_REGISTRY.register()
class FirstSightDLFE(_ShrunkScoring):
    """Measures each training example once: in the first epoch, just before it is trained on.

    Attributes:
        unseen_images: how many images the first epoch has left.
    """

    name = "dlfe-first-sight"
    unseen_images: Tensor

    def __init__(self, num_predicates: int, prior_weight: float = 5.0) -> None:
        super().__init__(num_predicates, prior_weight)
        self.register_buffer("unseen_images", torch.tensor(0.0))

    @property
    def is_ready(self) -> bool:
        return bool(host_copy(self.example_sums).any())

    def start_from(self, counts: Tensor, num_images: int) -> None:
        """Starts to measure anew if the data is not what the weights were trained on so far."""
        is_new_data = not torch.equal(counts.to(self.training_counts), self.training_counts)
        if is_new_data and num_images:
            self.training_counts.copy_(counts)
            self.unseen_images.fill_(num_images)
            self.example_sums.zero_()

    def observe(self, batch: TrainingPairs) -> Sequence[Tensor]:
        num_images = self.unseen_images.new_full((), len(batch.images))
        return frequencies.sum_batch_examples(batch), num_images

    def update(self, sums: Sequence[Tensor]) -> None:
        examples, num_images = sums
        self.example_sums += examples * (self.unseen_images > 0)
        self.unseen_images.sub_(num_images).clamp_(min=0)


@DEBIASING_REGISTRY.register()
class HeldOut(_ShrunkScoring, FittedScoring):
    """Measures the label frequencies on the validation data, with the trained model."""

    name = "held-out"
    split = "val"

    def start_from(self, counts: Tensor, num_images: int) -> None:
        self.training_counts.copy_(counts)

    def measure(self, image: ScoredImage) -> Tensor:
        relations = np.unique(image.gt_relations, axis=0)
        is_example = frequencies.pairs_standing_for(image, relations)
        return frequencies.sum_examples(image, relations, is_example)

    def fit(self, sums: Tensor) -> None:
        self.example_sums.copy_(sums)
        self.is_fitted.fill_(sums[1].any())
