"""Knowledge distillation within one run, after Wang et al. (2020), *Tackling the Unannotated*.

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
    """Trains a second classifier on annotated pairs only, to teach the model on the other pairs.

    Args:
        num_predicates: K. The second classifier has no output for background.
        feature_dim: the width of the pair features that both classifiers read.
        temperature: divides the logits of teacher and student.
        weight: multiplies the distillation loss.
    """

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

    def expect_features(self, width: int) -> None:
        self.classifier = nn.Linear(width, self.num_predicates)

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        teacher_logits = self.classifier(batch.features).float()
        cross_entropy = F.cross_entropy(
            teacher_logits, batch.labels, ignore_index=self.num_predicates, reduction="none"
        )
        taught = (teacher_logits.detach() / self.temperature).softmax(dim=1)
        learnt = (batch.logits[:, :-1] / self.temperature).log_softmax(dim=1)
        divergence = F.kl_div(learnt, taught, reduction="none").sum(dim=1)
        distilled = weighted_mean(divergence, self.weigh_pairs(taught) * ~batch.is_annotated)
        return {
            "loss_second_learner": weighted_mean(cross_entropy, batch.is_annotated),
            "loss_distillation": self.weight * self.temperature**2 * distilled,
        }

    def weigh_pairs(self, taught: Tensor) -> Tensor:
        """Returns the (P,) weights of pairs in the loss, for the teacher's (P, K) probabilities."""
        return taught.new_ones(len(taught))


@DEBIASING_REGISTRY.register()
class CertaintyDistillation(UniformDistillation):
    """Also weighs each pair by the teacher's certainty: one minus its normalised entropy."""

    name = "distill-certainty"

    def weigh_pairs(self, taught: Tensor) -> Tensor:
        entropy = torch.special.entr(taught).sum(dim=1)
        return (1 - entropy / math.log(max(self.num_predicates, 2))).clamp(min=0)
