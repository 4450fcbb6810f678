"""The interface of a predictor. C classes and K predicates, with background last in both."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor, nn

from sgg_d2.structures import Vocabulary
from sgg_d2.structures.instances import Detections


@dataclass(eq=False)
class ObjectBatch:
    """The N objects of several images, one image after another. An image may have none.

    Attributes:
        images: the detections that the rows come from.
        boxes: (N, 4).
        features: (N, FEATURE_DIM).
        geometry: (N, 9) see `encode_boxes`.
        evidence: (N, C + 1) the detector's probabilities, or the given labels, one-hot.
        given_labels: (N,) in PredCls.
        target_labels: (N,) in training; background for a detection that matches nothing.
        related: in training, (N_i, N_i) for each image: whether two objects have a relation.
    """

    images: Sequence[Detections]
    boxes: Tensor
    features: Tensor
    geometry: Tensor
    evidence: Tensor
    given_labels: Tensor | None = None
    target_labels: Tensor | None = None
    related: Sequence[Tensor] | None = None

    @property
    def counts(self) -> list[int]:
        return [len(image) for image in self.images]

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The names that came with the call, if any did. All images of a batch share them."""
        return self.images[0].vocabulary


@dataclass(eq=False)
class Context:
    """What a predictor has made of the objects.

    Attributes:
        object_logits: (N, C + 1); not read where labels are given.
        labels: (N,) the labels that predicate logits are conditioned on.
        as_subject, as_object: (N, D) each object's part in a pair's feature.
        losses: the predictor's own, in training. The keys must be the same for every batch.
        labels_are_final: whether `labels` are the output too. Otherwise late NMS decides.
    """

    object_logits: Tensor
    labels: Tensor
    as_subject: Tensor
    as_object: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)
    labels_are_final: bool = False


@dataclass(eq=False)
class PairBatch:
    """Any P pairs.

    Attributes:
        subjects, objects: (P,) rows of the `ObjectBatch`.
        union_features: computes (P, FEATURE_DIM). It is most of a model's cost.
    """

    subjects: Tensor
    objects: Tensor
    union_features: Callable[[], Tensor]

    @classmethod
    def from_rows(cls, rows: Tensor, union_features: Callable[[], Tensor]) -> "PairBatch":
        return cls(rows[:, 0], rows[:, 1], union_features)


@dataclass(eq=False)
class PairScores:
    """
    Attributes:
        logits: (P, K + 1).
        features: (P, D) the input of the predicate classifier.
        branch_logits: (P, K + 1) parts of the logits that are each trained to predict alone.
    """

    logits: Tensor
    features: Tensor
    branch_logits: dict[str, Tensor] = field(default_factory=dict)


@dataclass(eq=False)
class DataPrior:
    """What a new predictor may start from.

    Attributes:
        count_label_pairs: computes (C + 1, C + 1, K + 1) counts; see `data.counting`.
        word_vectors: for the class names, and "start", that have one.
        is_residual: whether its logits will be added to a layout prior's, so should start at zero.
        predicate_counts: (K,) the number of training relations with each predicate.
        num_pairs: how many pairs of objects an epoch trains on.
    """

    vocabulary: Vocabulary
    count_label_pairs: Callable[[], np.ndarray]
    word_vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    is_residual: bool = False
    predicate_counts: Tensor | None = None
    num_pairs: int = 0


class RelationPredictor(nn.Module):
    """Works in two steps, so that pairs can be scored in chunks.

    It knows no data set, predicate loss or debiasing method.
    """

    has_branches = False
    reads_pixels = True  # Otherwise no object or union features are built.
    # Whether a call may bring its own names. Such a predictor has the three methods at the end.
    takes_vocabulary = False

    def start_from(self, prior: DataPrior) -> None:
        """Called once, before the first training step."""

    def encode(self, objects: ObjectBatch) -> Context:
        raise NotImplementedError

    def select_pairs(self, image: Detections, labels: Tensor, pairs: Tensor) -> Tensor:
        """Those of the (P, 2) pairs of an image's (N,) labels that are candidates in prediction."""
        return pairs

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        raise NotImplementedError

    def score_branch(
        self, context: Context, pairs: PairBatch, branch: str, averaged: bool
    ) -> Tensor:
        """For predictors that set `has_branches`: see `PairPredictions.branch_logits`."""
        raise NotImplementedError

    def knows_label(self, label: str) -> bool:
        """Whether it can tell anything from this name. It has to accept the others too."""
        raise NotImplementedError

    def knows_predicate(self, predicate: str) -> bool:
        """Whether it can score this predicate."""
        raise NotImplementedError

    def load_renamed(self, state: Mapping[str, Tensor], names: Vocabulary) -> None:
        """Loads the state dictionary of a predictor that may have other names than these `names`.

        Names that both have keep their weights.
        """
        raise NotImplementedError
