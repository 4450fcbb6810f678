"""DLFE that cannot be misled by memorising."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import Tensor

from sgg_d2.debias.base import PairPredictions, Scoring, TrainingPairs
from sgg_d2.debias.frequencies import EPSILON, shrunk_means, sum_batch_examples, with_background
from sgg_d2.registry import DEBIASING_REGISTRY


@DEBIASING_REGISTRY.register()
class FirstSightDLFE(Scoring):
    """Measures each example once, in the first epoch, just before the model is fitted to it."""

    name = "dlfe-first-sight"
    example_sums: Tensor
    training_counts: Tensor
    unseen_images: Tensor

    def __init__(self, num_predicates: int, prior_weight: float = 5.0) -> None:
        super().__init__(num_predicates)
        self.prior_weight = prior_weight
        self.register_buffer("example_sums", torch.zeros(2, num_predicates))
        self.register_buffer("training_counts", torch.zeros(num_predicates))
        self.register_buffer("unseen_images", torch.tensor(0.0))

    @classmethod
    def build(cls, cfg: CfgNode) -> "FirstSightDLFE":
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES, cfg.MODEL.DEBIAS.PRIOR_WEIGHT)

    @property
    def is_ready(self) -> bool:
        return bool(self.example_sums.any())

    @property
    def label_frequencies(self) -> Tensor:
        means = shrunk_means(self.example_sums, self.training_counts, self.prior_weight)
        return with_background(means)

    def start_from(self, counts: Tensor, num_images: int) -> None:
        is_new_data = not torch.equal(counts.to(self.training_counts), self.training_counts)
        if is_new_data and num_images:
            self.training_counts.copy_(counts)
            self.unseen_images.fill_(num_images)
            self.example_sums.zero_()

    def observe(self, batch: TrainingPairs) -> Sequence[Tensor]:
        return sum_batch_examples(batch), self.unseen_images.new_full((), len(batch.images))

    def update(self, sums: Sequence[Tensor]) -> None:
        examples, num_images = sums
        self.example_sums += examples * (self.unseen_images > 0)
        self.unseen_images.sub_(num_images).clamp_(min=0)

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities / (self.label_frequencies + EPSILON)
