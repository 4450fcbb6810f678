"""Two learners in one run, after the idea of Wang et al. (2020), *Tackling the Unannotated*.

This is our own design and not their L2+uKD and L2+cKD, whose figures it does not reproduce.
"""

import math

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.debias.base import TrainingMethod, TrainingPairs, weighted_mean
from sgg_d2.registry import DEBIASING_REGISTRY


@DEBIASING_REGISTRY.register()
class UniformDistillation(TrainingMethod):
    """A second classifier learns from annotated pairs only, and teaches the first on the rest."""

    name = "distill-uniform"

    def __init__(
        self, num_predicates: int, feature_dim: int, temperature: float = 1.5, weight: float = 0.1
    ) -> None:
        super().__init__(num_predicates)
        self.classifier = nn.Linear(feature_dim, num_predicates)
        self.temperature, self.weight = temperature, weight

    @classmethod
    def build(cls, cfg: CfgNode) -> "UniformDistillation":
        head, settings = cfg.MODEL.RELATION_HEAD, cfg.MODEL.DEBIAS.DISTILLATION
        return cls(head.NUM_PREDICATES, head.FEATURE_DIM, settings.TEMPERATURE, settings.WEIGHT)

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        second = self.classifier(batch.features).float()
        cross_entropy = F.cross_entropy(
            second, batch.labels, ignore_index=self.num_predicates, reduction="none"
        )
        taught = (second.detach() / self.temperature).softmax(dim=1)
        learnt = (batch.logits[:, :-1] / self.temperature).log_softmax(dim=1)
        divergence = F.kl_div(learnt, taught, reduction="none").sum(dim=1)
        distilled = weighted_mean(divergence, self.weigh_pairs(taught) * ~batch.is_annotated)
        return {
            "loss_second_learner": weighted_mean(cross_entropy, batch.is_annotated),
            "loss_distillation": self.weight * self.temperature**2 * distilled,
        }

    def weigh_pairs(self, taught: Tensor) -> Tensor:
        """(P, K) probabilities to (P,) weights."""
        return taught.new_ones(len(taught))


@DEBIASING_REGISTRY.register()
class CertaintyDistillation(UniformDistillation):
    """The same, with each pair weighted by how sure the second classifier is."""

    name = "distill-certainty"

    def weigh_pairs(self, taught: Tensor) -> Tensor:
        entropy = torch.special.entr(taught).sum(dim=1)
        return (1 - entropy / math.log(max(self.num_predicates, 2))).clamp(min=0)
