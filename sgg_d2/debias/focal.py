"""Focal loss (Lin et al., 2017), on the softmax."""

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias.base import DEBIASING_REGISTRY, TrainingMethod, TrainingPairs


@DEBIASING_REGISTRY.register()
class Focal(TrainingMethod):
    """Pairs count for less the surer the model is of their label."""

    name = "focal"

    def __init__(self, num_predicates: int, alpha: float = 0.25, gamma: float = 2.0) -> None:
        """An annotated pair weighs `alpha`, and any other 1 - `alpha`."""
        super().__init__(num_predicates)
        self.alpha, self.gamma = alpha, gamma

    @classmethod
    def build(cls, cfg: CfgNode) -> "Focal":
        settings = cfg.MODEL.DEBIAS.FOCAL
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES, settings.ALPHA, settings.GAMMA)

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        surprise = F.cross_entropy(batch.logits, batch.labels, reduction="none")
        doubt = (-torch.expm1(-surprise)).clamp(min=1e-12)  # A root has no slope at zero.
        weights = torch.where(batch.is_annotated, self.alpha, 1 - self.alpha) * doubt**self.gamma
        return {"loss_predicate": (weights * surprise).sum() / max(len(surprise), 1)}
