"""The classic remedies for a long tail: focal loss, resampling and reweighting."""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias.base import TrainingMethod, TrainingPairs, weighted_cross_entropy
from sgg_d2.registry import DEBIASING_REGISTRY


@DEBIASING_REGISTRY.register()
class Focal(TrainingMethod):
    """Trains with the focal loss, in which a pair counts less the surer the model is of its label.

    Args:
        num_predicates: K.
        alpha: the weight of an annotated pair. Any other has 1 - `alpha`.
        gamma: the focusing parameter. A pair whose label has probability p weighs (1 - p)^gamma.
    """

    name = "focal"

    def __init__(self, num_predicates: int, alpha: float = 0.25, gamma: float = 2.0) -> None:
        super().__init__(num_predicates)
        self.alpha, self.gamma = alpha, gamma

    @classmethod
    def build(cls, cfg: CfgNode) -> "Focal":
        settings = cfg.MODEL.DEBIAS.FOCAL
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES, settings.ALPHA, settings.GAMMA)

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        cross_entropy = F.cross_entropy(batch.logits, batch.labels, reduction="none")
        # This is 1 - p. It is kept above zero, where a root's slope is infinite.
        error = (-torch.expm1(-cross_entropy)).clamp(min=1e-12)
        weights = torch.where(batch.is_annotated, self.alpha, 1 - self.alpha) * error**self.gamma
        return {"loss_predicate": (weights * cross_entropy).sum() / max(len(cross_entropy), 1)}


@DEBIASING_REGISTRY.register()
class Resample(TrainingMethod):
    """Draws images with rare predicates more often.

    An image's weight is the mean, over its relations, of one over the predicate's training count.
    If all records have the "anti_prop" of the reference's image_data.json, that is used instead.
    """

    name = "resample"
    needs_our_trainer = True

    @classmethod
    def weigh_images(cls, records: Sequence[dict], counts: Tensor) -> Tensor:
        if all("anti_prop" in record for record in records):
            return torch.tensor([record["anti_prop"] for record in records], dtype=torch.float64)
        rarity = 1 / counts.double().clamp(min=1).numpy()
        return torch.tensor(
            [rarity[np.asarray(record["relations"])[:, 2]].mean() for record in records]
        )


_BACKGROUND_PER_RELATION = 3


@DEBIASING_REGISTRY.register()
class Reweight(TrainingMethod):
    """Weighs each label in the cross-entropy by one over the root of its count, as the reference.

    Attributes:
        weights: (K + 1,) for the predicates and for background, which counts 3 for each relation.
    """

    name = "reweight"
    weights: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        self.register_buffer("weights", torch.ones(num_predicates + 1))

    def start_from(self, counts: Tensor, num_images: int) -> None:
        of_background = _BACKGROUND_PER_RELATION * counts.sum(dim=0, keepdim=True)
        # A flip can produce a predicate that the data never has.
        self.weights.copy_(torch.cat([counts, of_background]).clamp(min=1).rsqrt())

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        return {"loss_predicate": weighted_cross_entropy(batch.logits, batch.labels, self.weights)}
