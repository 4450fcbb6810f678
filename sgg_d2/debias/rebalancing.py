"""The classic remedies for a long tail: focal loss, resampling and two kinds of reweighting.

They differ as follows from the rows of Chiou et al. (2021), and from GB-Net-β:

- "reweight" counts the training split, where their code counts all of VG150.
- The constants of "focal" and the rule of "resample" are not published for those rows.
- "class-balanced" has not been compared with its authors' code, and the count of background in
  `count_labels` is our reading. On VG150 any such count gives the same weight.
"""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias.base import TrainingMethod, TrainingPairs, weighted_cross_entropy
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.statistics import TripletCounts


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


def count_labels(triplets: TripletCounts, num_pairs: int, num_predicates: int) -> Tensor:
    """Returns the (K + 1,) float64 number of training pairs with each label, background last.

    Args:
        triplets: the annotated relations. A predicate that they lack counts once.
        num_pairs: the pairs of an epoch, annotated or not.
        num_predicates: K.
    """
    counts = torch.from_numpy(triplets.per_predicate(num_predicates)).double()
    # A pair may be annotated several times, so the difference can be too small, or negative.
    # Background must not then pass for a rare label.
    of_background = torch.maximum(num_pairs - counts.sum(), counts.max())
    return torch.cat([counts, of_background[None]]).clamp(min=1)


@DEBIASING_REGISTRY.register()
class ClassBalanced(TrainingMethod):
    """Weighs each label by one over its effective number of examples (Cui et al., 2019).

    For n examples that number is (1 - beta^n) / (1 - beta). It grows as n does at first, and never
    passes 1 / (1 - beta), so all labels that are much commoner than that weigh the same. This is
    the loss of GB-Net-β.

    Args:
        num_predicates: K.
        beta: from 0, which is the plain cross-entropy, to below 1.

    Attributes:
        weights: (K + 1,) for the predicates and for background.
    """

    name = "class-balanced"
    weights: Tensor

    def __init__(self, num_predicates: int, beta: float = 0.999) -> None:
        super().__init__(num_predicates)
        self.beta = beta
        self.register_buffer("weights", torch.ones(num_predicates + 1))

    @classmethod
    def build(cls, cfg: CfgNode) -> "ClassBalanced":
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES, cfg.MODEL.DEBIAS.CLASS_BALANCED.BETA)

    def start_from_data(self, triplets: TripletCounts, num_pairs: int) -> None:
        counts = count_labels(triplets, num_pairs, self.num_predicates)
        self.weights.copy_((1 - self.beta) / (1 - self.beta**counts))

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        return {"loss_predicate": weighted_cross_entropy(batch.logits, batch.labels, self.weights)}
