"""The interface of a debiasing method. There are K predicates, and background is last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, TypeVar

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.registry import DEBIASING_REGISTRY
from sgg_d2.structures.instances import Detections
from sgg_d2.structures.scored_image import ScoredImage


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Of (P,) values. The weights may be a mask."""
    return (values * weights).sum() / weights.sum().float().clamp(min=1e-30)


def mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), labels, reduction="sum") / max(len(labels), 1)


def weighted_cross_entropy(logits: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """The mean in which each row counts by the weight of its label."""
    return weighted_mean(F.cross_entropy(logits, labels, reduction="none"), class_weights[labels])


_Method = TypeVar("_Method", bound="DebiasingMethod")


@dataclass(eq=False)
class TrainingPairs:
    """The P pairs that one rank sampled from a batch.

    Attributes:
        logits: (P, K + 1) float32.
        labels: (P,) with K for a pair that is not annotated.
        features: (P, D) the input of the predicate classifier.
        images, pairs: the objects of each image, and its (P_i, 2) pairs of them.
    """

    logits: Tensor
    labels: Tensor
    features: Tensor
    images: Sequence[Detections] = ()
    pairs: Sequence[Tensor] = ()

    @property
    def is_annotated(self) -> Tensor:
        return self.labels < self.logits.shape[1] - 1


@dataclass(eq=False)
class PairPredictions:
    """What a model can say about P pairs. Nothing is computed until a scoring asks for it.

    Attributes:
        logits: computes (P, K + 1).
        branch_logits: computes one (P, K + 1) summand of the logits, "context" or "frequency",
            from the objects as they are or, if its second argument is True, from average ones.
    """

    logits: Callable[[], Tensor]
    branch_logits: Callable[[str, bool], Tensor] | None = None

    @classmethod
    def from_probabilities(cls, probabilities: Tensor) -> "PairPredictions":
        predictions = cls(probabilities.log)
        predictions.probabilities = probabilities
        return predictions

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits().float().softmax(dim=1)


class DebiasingMethod(nn.Module):
    """Every step is optional. State is kept in buffers, so that each checkpoint has it."""

    name: ClassVar[str]

    def __init__(self, num_predicates: int) -> None:
        super().__init__()
        self.num_predicates = num_predicates

    @classmethod
    def build(cls: type[_Method], cfg: CfgNode) -> _Method:
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES)

    def expect_features(self, width: int) -> None:
        """Is told, once the model is built, of pair features that are not FEATURE_DIM wide."""

    def start_from(self, counts: Tensor, num_images: int) -> None:
        """Sees the (K,) training counts, and how many images an epoch will have."""

    def observe(self, batch: TrainingPairs) -> Sequence[Tensor]:
        """Sums over the batch, without gradient and of the same shapes for every batch."""
        return ()

    def update(self, sums: Sequence[Tensor]) -> None:
        """After each optimiser step, gets what `observe` gave, added up over batches and ranks."""


class TrainingMethod(DebiasingMethod):
    """Changes what is learnt. It is built only if MODEL.DEBIAS.TRAINING names it."""

    # True if it reaches into the data loader or needs runs of its own.
    needs_our_trainer = False

    @classmethod
    def weigh_images(cls, records: Sequence[dict], counts: Tensor) -> Tensor | None:
        """(I,) how often to draw each training record, in proportion. None is all alike."""
        return None

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        """Always under the same keys. "loss_predicate" takes the place of the cross-entropy."""
        return {}


class Scoring(DebiasingMethod):
    """Turns what a model says about pairs into the scores that rank triplets."""

    needs_branches = False
    is_normalized = False  # Whether the scores of a pair sum to 1.
    is_estimated = True  # Whether it rests on figures that were measured on the model.
    how_to_prepare = "train with DLFEHook"

    @property
    def is_ready(self) -> bool:
        """False until it has seen the data that it needs."""
        return True

    def forward(self, pairs: PairPredictions) -> Tensor:
        """(P, K + 1) scores with the full correction."""
        raise NotImplementedError

    def score(self, pairs: PairPredictions, strength: float) -> Tensor:
        full = self(pairs)
        return full if strength == 1 else self.temper(pairs.probabilities, full, strength)

    def temper(self, biased: Tensor, full: Tensor, strength: float) -> Tensor:
        """Goes from the biased scores towards the full ones on a logarithmic scale.

        For a scoring that divides by c, that is dividing by c to the power of `strength`.
        """
        if strength in (0, 1):
            return full if strength else biased
        tiny = torch.finfo(biased.dtype).tiny
        logarithms = biased.clamp(min=tiny).log().lerp(full.clamp(min=tiny).log(), strength)
        return logarithms.softmax(dim=1) if self.is_normalized else logarithms.exp()


class FittedScoring(Scoring):
    """Is fitted to a trained model, in a pass over the "train" or the "val" `split`."""

    split: ClassVar[str]
    how_to_prepare = "run `sgg-d2 fit-scorings` on them"
    is_fitted: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        self.register_buffer("is_fitted", torch.tensor(False))

    @property
    def is_ready(self) -> bool:
        return bool(self.is_fitted)

    def update(self, sums: Sequence[Tensor]) -> None:
        self.is_fitted.fill_(False)  # It was fitted to the weights as they were.

    def measure(self, image: ScoredImage) -> Tensor:
        """Sums over one image, on the CPU and of the same shape for every image."""
        raise NotImplementedError

    def fit(self, sums: Tensor) -> None:
        """Gets what `measure` gave, added up over images and ranks, and sets `is_fitted`."""
        raise NotImplementedError


@DEBIASING_REGISTRY.register()
class Biased(Scoring):
    """The probabilities as trained: those of a pair being *labelled* with each predicate."""

    name = "biased"

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities


def registered(kind: type[_Method]) -> dict[str, type[_Method]]:
    """The registered subclasses of `kind` by name."""
    return {method.name: method for _, method in DEBIASING_REGISTRY if issubclass(method, kind)}
