"""Soft Transfer Learning (Chen et al., 2019). `engine.teaching` runs its three stages.

One command trains the teacher, measures its label frequencies and trains the student. Our teacher
sees the student's own boxes, where the code of Chiou et al. (2021) mixes up the pairs in SGDet.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias.base import TrainingMethod, TrainingPairs, weighted_mean
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.instances import Detections

Teacher = Callable[[Sequence[Detections], Sequence[Tensor]], Tensor]


@DEBIASING_REGISTRY.register()
class STL(TrainingMethod):
    """Trains each unannotated pair on soft labels: a teacher's estimate of its true predicate.

    Attributes:
        label_frequencies: (K + 1,) those of the teacher; see `debias.frequencies`.
    """

    name = "stl"
    needs_our_trainer = True
    label_frequencies: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        self.register_buffer("label_frequencies", torch.ones(num_predicates + 1))
        self._teacher: Teacher | None = None

    def learn_from(self, teacher: Teacher, label_frequencies: Tensor) -> None:
        """Sets the teacher, and its (K + 1,) label frequencies.

        It is called with the student's objects and pairs, and returns (P, K + 1) logits.
        """
        self._teacher = teacher
        self.label_frequencies.copy_(label_frequencies)

    def soft_labels(self, teacher_logits: Tensor) -> Tensor:
        """Returns the (P, K + 1) chances of each true predicate, given that a pair has no label."""
        frequencies = self.label_frequencies[:-1]
        odds_of_being_missed = F.pad((1 - frequencies) / frequencies, (0, 1), value=1)
        return (teacher_logits.float() + odds_of_being_missed.log()).softmax(dim=1)

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        assert self._teacher is not None, "STL has no teacher yet"
        with torch.no_grad():
            soft_labels = self.soft_labels(self._teacher(batch.images, batch.pairs))
        hard = F.cross_entropy(batch.logits, batch.labels, reduction="none")
        soft = -(soft_labels * batch.logits.log_softmax(dim=1)).sum(dim=1)
        return {
            "loss_predicate": weighted_mean(hard, batch.is_annotated),
            "loss_soft_labels": weighted_mean(soft, ~batch.is_annotated),
        }
