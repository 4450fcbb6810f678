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
from sgg_d2.structures.instances import Detections, host_copy
from sgg_d2.structures.scored_image import ScoredImage
from sgg_d2.structures.statistics import TripletCounts


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Averages (P,) values by (P,) weights, which may be a mask. No weight at all gives 0."""
    return (values * weights).sum() / weights.sum().float().clamp(min=1e-30)


def mean_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Gives the mean cross-entropy of (P, L) logits in float32, and 0 if there are none."""
    return F.cross_entropy(logits.float(), labels, reduction="sum") / max(len(labels), 1)


def weighted_cross_entropy(logits: Tensor, labels: Tensor, class_weights: Tensor) -> Tensor:
    """Gives the mean cross-entropy in which each row counts by the (L,) weight of its label."""
    return weighted_mean(F.cross_entropy(logits, labels, reduction="none"), class_weights[labels])


def predicate_probabilities(logits: Tensor, is_multi_label: bool = False) -> Tensor:
    """Turns (P, K + 1) logits into as many probabilities, in float32.

    Usually that is their softmax. In a multi-label model each predicate competes with the
    background alone, so several can be likely at once. The last column is then the chance of none.
    """
    if not is_multi_label:
        return logits.float().softmax(dim=1)
    log_odds = _against_background(logits)
    return torch.cat([log_odds.sigmoid(), (-F.softplus(log_odds).sum(1, keepdim=True)).exp()], 1)


def multi_label_loss(logits: Tensor, is_true: Tensor) -> Tensor:
    """Gives the binary cross-entropy of (P, K + 1) logits and (P, K) truths, for the mean pair."""
    log_odds = _against_background(logits)
    total = F.binary_cross_entropy_with_logits(log_odds, is_true.float(), reduction="sum")
    return total / max(len(logits), 1)


def _against_background(logits: Tensor) -> Tensor:
    return logits[:, :-1].float() - logits[:, -1:].float()


_Method = TypeVar("_Method", bound="DebiasingMethod")


@dataclass(eq=False)
class TrainingPairs:
    """The P pairs that one rank sampled from a batch.

    Attributes:
        logits: (P, K + 1) float32.
        labels: (P,) with K for a pair that is not annotated.
        features: (P, D) the input of the predicate classifier.
        images, pairs: the objects of each image, and its (P_i, 2) pairs of them.
        object_labels: (P, 2) the annotated labels of subject and object.
        all_labels: for a multi-label model, (P, K) whether a pair is annotated with each
            predicate. `labels` has one of those, drawn at random.
    """

    logits: Tensor
    labels: Tensor
    features: Tensor
    images: Sequence[Detections] = ()
    pairs: Sequence[Tensor] = ()
    object_labels: Tensor | None = None
    all_labels: Tensor | None = None

    @property
    def is_annotated(self) -> Tensor:
        """The (P,) mask of the pairs whose label is not background."""
        return self.labels < self.logits.shape[1] - 1


@dataclass(eq=False)
class PairPredictions:
    """What a model can say about P pairs. Nothing is computed until a scoring asks for it.

    Attributes:
        logits: computes (P, K + 1).
        branch_logits: computes one (P, K + 1) summand of the logits, "context" or "frequency",
            from the objects as they are or, if its second argument is True, from average ones.
        fuse: where the logits are not the sum of their branches, computes them from what
            `branch_logits` gave for "context" and for "frequency".
        is_multi_label: see `predicate_probabilities`.
    """

    logits: Callable[[], Tensor]
    branch_logits: Callable[[str, bool], Tensor] | None = None
    fuse: Callable[[Tensor, Tensor], Tensor] | None = None
    is_multi_label: bool = False

    @classmethod
    def from_probabilities(cls, probabilities: Tensor) -> "PairPredictions":
        """Wraps (P, K + 1) probabilities that are already computed."""
        predictions = cls(probabilities.log)
        predictions.probabilities = probabilities
        return predictions

    @cached_property
    def probabilities(self) -> Tensor:
        """The (P, K + 1) probabilities that the logits stand for, in float32."""
        return predicate_probabilities(self.logits(), self.is_multi_label)


class DebiasingMethod(nn.Module):
    """The base of `Scoring` and `TrainingMethod`, with the steps by which they follow training.

    Every step is optional. State is kept in float32 buffers, so that each checkpoint has it.

    Attributes:
        name: what users call it in configs and on the command line.
    """

    name: ClassVar[str]

    def __init__(self, num_predicates: int) -> None:
        super().__init__()
        self.num_predicates = num_predicates

    @classmethod
    def build(cls: type[_Method], cfg: CfgNode) -> _Method:
        """Makes the method from a model's config."""
        return cls(cfg.MODEL.RELATION_HEAD.NUM_PREDICATES)

    def expect_features(self, width: int) -> None:
        """Is told, once the model is built, of pair features that are not FEATURE_DIM wide."""

    def start_from(self, counts: Tensor, num_images: int) -> None:
        """Is told, before training, the (K,) counts of predicates and the images of an epoch."""

    def start_from_data(self, triplets: TripletCounts, num_pairs: int) -> None:
        """Is told, before training, the annotated triplets and how many pairs an epoch has."""

    def observe(self, batch: TrainingPairs) -> Sequence[Tensor]:
        """Returns sums over a batch, without gradient and of the same shapes for every batch."""
        return ()

    def update(self, sums: Sequence[Tensor]) -> None:
        """After each optimiser step, gets what `observe` gave, added up over batches and ranks."""


class TrainingMethod(DebiasingMethod):
    """Changes what is learnt. It is built only if MODEL.DEBIAS.TRAINING names it."""

    # True if it reaches into the data loader or needs runs of its own.
    needs_our_trainer = False

    @classmethod
    def weigh_images(cls, records: Sequence[dict], counts: Tensor) -> Tensor | None:
        """Returns the (I,) relative chance of drawing each record, or None if all are alike."""
        return None

    def losses(self, batch: TrainingPairs) -> dict[str, Tensor]:
        """Returns losses, always under the same keys. "loss_predicate" replaces cross-entropy."""
        return {}


class Scoring(DebiasingMethod):
    """Turns what a model says about pairs into the scores that rank triplets.

    Attributes:
        needs_branches: whether it reads `PairPredictions.branch_logits`, as TDE does.
        is_normalized: whether the scores of a pair sum to 1.
        is_estimated: whether it rests on figures that were measured on the model.
        how_to_prepare: the advice that a user gets if it is not ready.
    """

    needs_branches = False
    is_normalized = False
    is_estimated = True
    how_to_prepare = "train with DLFEHook"

    @property
    def is_ready(self) -> bool:
        """Whether it has seen the data that it needs."""
        return True

    def forward(self, pairs: PairPredictions) -> Tensor:
        """Gives the (P, K + 1) scores with the full correction."""
        raise NotImplementedError

    def score(self, pairs: PairPredictions, strength: float) -> Tensor:
        """Gives the (P, K + 1) scores with as much of the correction as `strength` says."""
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
    """A scoring that is fitted to a trained model, in one pass over the "train" or "val" split."""

    split: ClassVar[str]
    how_to_prepare = "run `sgg-d2 fit-scorings` on them"
    is_fitted: Tensor

    def __init__(self, num_predicates: int) -> None:
        super().__init__(num_predicates)
        self.register_buffer("is_fitted", torch.tensor(False))

    @property
    def is_ready(self) -> bool:
        return bool(host_copy(self.is_fitted))

    def update(self, sums: Sequence[Tensor]) -> None:
        self.is_fitted.fill_(False)  # It was fitted to the weights as they were.

    def measure(self, image: ScoredImage) -> Tensor:
        """Returns sums over one image, on the CPU and of the same shape for every image."""
        raise NotImplementedError

    def fit(self, sums: Tensor) -> None:
        """Gets what `measure` gave, added up over images and ranks, and sets `is_fitted`."""
        raise NotImplementedError


@DEBIASING_REGISTRY.register()
class Biased(Scoring):
    """Keeps the probabilities as trained: those of a pair being *labelled* with each predicate."""

    name = "biased"

    def forward(self, pairs: PairPredictions) -> Tensor:
        return pairs.probabilities


def registered(kind: type[_Method]) -> dict[str, type[_Method]]:
    """Returns the registered subclasses of `kind` under their names."""
    return {method.name: method for _, method in DEBIASING_REGISTRY if issubclass(method, kind)}
