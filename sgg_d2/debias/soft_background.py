"""The loss of REACT++ (Neau and Falomir, 2026), which doubts that an unannotated pair is unrelated.

It follows the description of their VG150 config, and has not been compared with their code. Where
that leaves room, background has a frequency and is adjusted like the predicates, the two labels are
the annotated ones in every task, and the weighted losses are divided by the number of pairs. It
already favours rare predicates, so a scoring at full strength on top may correct too much.

In shapes there are P pairs, K predicates and T distinct annotated triplets. Background comes last.
"""

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F

from sgg_d2.debias.base import TrainingMethod, TrainingPairs
from sgg_d2.debias.rebalancing import count_labels
from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.statistics import TripletCounts


@DEBIASING_REGISTRY.register()
class SoftBackground(TrainingMethod):
    """Lets a background pair learn a little of what other pairs with its two labels are called.

    The loss is a cross-entropy of logits that are adjusted by the labels' frequencies (Menon et
    al., 2021), so that the model's own logits come out with less of the long tail.

    Args:
        num_predicates: K.
        num_classes: the number of object classes, without background.
        logit_adjustment: multiplies the logarithm of a label's frequency, which joins its logit.
        foreground_weight, background_weight: multiply the loss of an annotated pair, and another.
        share: the most of its target that a background pair gives to the predicates.
        half_count: with this many annotations of its two labels, it gives half of that.

    Attributes:
        log_frequencies: (K + 1,) of the labels among the training pairs.
        triplet_keys: (T + 1,) ascending numbers of the triplets, and one above them all.
        triplet_counts: (T + 1,) how often each is annotated. Checkpoints have none of these three,
            which every start of training counts again.
    """

    name = "soft-background"
    log_frequencies: Tensor
    triplet_keys: Tensor
    triplet_counts: Tensor

    def __init__(
        self,
        num_predicates: int,
        num_classes: int,
        *,
        logit_adjustment: float = 0.5,
        foreground_weight: float = 1.5,
        background_weight: float = 0.25,
        share: float = 0.4,
        half_count: float = 10.0,
    ) -> None:
        super().__init__(num_predicates)
        self.num_labels = num_classes + 1
        self.logit_adjustment = logit_adjustment
        self.foreground_weight, self.background_weight = foreground_weight, background_weight
        self.share, self.half_count = share, half_count
        self.register_buffer("log_frequencies", torch.zeros(num_predicates + 1), persistent=False)
        self._keep_triplets(np.empty(0, np.int64), np.empty(0))

    @classmethod
    def build(cls, cfg: CfgNode) -> "SoftBackground":
        settings = cfg.MODEL.DEBIAS.SOFT_BACKGROUND
        return cls(
            cfg.MODEL.RELATION_HEAD.NUM_PREDICATES,
            cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            logit_adjustment=settings.LOGIT_ADJUSTMENT,
            foreground_weight=settings.FOREGROUND_WEIGHT,
            background_weight=settings.BACKGROUND_WEIGHT,
            share=settings.SHARE,
            half_count=settings.HALF_COUNT,
        )

    def start_from_data(self, triplets: TripletCounts, num_pairs: int) -> None:
        counts = count_labels(triplets, num_pairs, self.num_predicates)
        self.log_frequencies.copy_((counts / counts.sum()).log())
        subjects, predicates, objects = triplets.triplets.astype(np.int64).T
        keys = (subjects * self.num_labels + objects) * self.num_predicates + predicates
        order = keys.argsort()
        self._keep_triplets(keys[order], triplets.counts[order])

    def _keep_triplets(self, keys: np.ndarray, counts: np.ndarray) -> None:
        # With a last key above all triplets, a search always ends on an entry.
        keys = np.append(keys, self.num_labels**2 * self.num_predicates)
        counts = np.append(counts, 0).astype(np.float32)
        for name, values in (("triplet_keys", keys), ("triplet_counts", counts)):
            on_device = torch.from_numpy(values).to(self.log_frequencies.device)
            self.register_buffer(name, on_device, persistent=False)

    def soft_targets(self, object_labels: Tensor) -> Tensor:
        """Returns the (P, K + 1) targets of background pairs with these (P, 2) object labels."""
        label_pairs = object_labels[:, :1] * self.num_labels + object_labels[:, 1:]
        predicates = torch.arange(self.num_predicates, device=object_labels.device)
        keys = label_pairs * self.num_predicates + predicates
        nearest = torch.searchsorted(self.triplet_keys, keys)
        counts = self.triplet_counts[nearest] * (self.triplet_keys[nearest] == keys)
        # This is share * n / (n + half_count) of the distribution counts / n, also for n = 0.
        given = self.share * counts / (counts.sum(dim=1, keepdim=True) + self.half_count)
        return torch.cat([given, 1 - given.sum(dim=1, keepdim=True)], dim=1)

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        assert batch.object_labels is not None, "soft-background needs the labels of the objects"
        logits = batch.logits + self.logit_adjustment * self.log_frequencies
        hard = F.cross_entropy(logits, batch.labels, reduction="none")
        soft = -(self.soft_targets(batch.object_labels) * logits.log_softmax(dim=1)).sum(dim=1)
        of_pairs = torch.where(
            batch.is_annotated, self.foreground_weight * hard, self.background_weight * soft
        )
        return {"loss_predicate": of_pairs.sum() / max(len(of_pairs), 1)}
