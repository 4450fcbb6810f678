"""The interface of a predictor, which turns features into object and predicate logits.

In shapes there are N objects, P pairs, C classes and K predicates. Background comes last.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.structures import Task, Vocabulary
from sgg_d2.structures.instances import Detections, upload
from sgg_d2.structures.statistics import Cooccurrences, EdgeType, LabelPairCounts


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
        pairs: for a predictor that `passes_messages`, the listed pairs in consecutive chunks. In
            training they are the sampled pairs, in one chunk. In prediction they are all pairs,
            and a chunk's union features are computed whenever they are asked for, so keep only
            what is needed of them.
        scene_tokens: for a predictor that `reads_scene`, (B, 16, FEATURE_DIM) for the B images.
    """

    images: Sequence[Detections]
    boxes: Tensor
    features: Tensor
    geometry: Tensor
    evidence: Tensor
    given_labels: Tensor | None = None
    target_labels: Tensor | None = None
    related: Sequence[Tensor] | None = None
    pairs: Sequence["PairBatch"] = ()
    scene_tokens: Tensor | None = None

    @property
    def counts(self) -> list[int]:
        """The number of objects in each image."""
        return [len(image) for image in self.images]

    @property
    def image_indices(self) -> Tensor:
        """The (N,) position of each object's image in the batch."""
        return upload(torch.repeat_interleave(torch.tensor(self.counts)), self.boxes.device)

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The names that came with the call, if any did. All images of a batch share them."""
        return self.images[0].vocabulary


@dataclass(eq=False)
class Context:
    """What a predictor's `encode` hands to its `score`. A subclass may add to it.

    Attributes:
        object_logits: (N, C + 1). Where labels are given, it is read only if the predictor
            `relabels_given`.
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
    """Any P pairs of the objects of a batch.

    Attributes:
        subjects, objects: (P,) rows of the `ObjectBatch`.
        union_features: computes (P, FEATURE_DIM). It is most of a model's cost.
        positions: for a predictor that `passes_messages`, the (P,) places of these pairs among
            those of `ObjectBatch.pairs`. With them `score` finds what `encode` kept of each pair.
    """

    subjects: Tensor
    objects: Tensor
    union_features: Callable[[], Tensor]
    positions: Tensor | None = None

    @classmethod
    def from_rows(
        cls, rows: Tensor, union_features: Callable[[], Tensor], positions: Tensor | None = None
    ) -> "PairBatch":
        """Makes a batch from (P, 2) rows of subject and object."""
        return cls(rows[:, 0], rows[:, 1], union_features, positions)

    def ends_of(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the subjects' and the objects' (P, ...) rows from the (N, ...) of all objects."""
        return values[self.subjects], values[self.objects]


@dataclass(eq=False)
class PairScores:
    """What a predictor's `score` says of P pairs.

    Attributes:
        logits: (P, K + 1).
        features: (P, D) the input of the predicate classifier.
        branch_logits: (P, K + 1) parts of the logits that are each trained to predict alone.
        visual_logits: (P, K + 1) of the "visual" branch, if `fuse_branches` needs them.
        member_logits: (M, P, K + 1) if `logits` are the mean of an ensemble's. The predicate loss
            is then taken of each member, so that they learn apart.
    """

    logits: Tensor
    features: Tensor
    branch_logits: dict[str, Tensor] = field(default_factory=dict)
    visual_logits: Tensor | None = None
    member_logits: Tensor | None = None


@dataclass(eq=False)
class DataPrior:
    """The statistics of the training data, from which a new predictor may start.

    Attributes:
        count_label_pairs: computes (C + 1, C + 1, K + 1) counts; see `data.counting`. They are
            an array at any size, so with many classes use `label_pair_counts`.
        word_vectors: for the class names, and "start", that have one.
        is_residual: whether its logits will be added to a layout prior's, so should start at zero.
        predicate_counts: (K,) the number of training relations with each predicate.
        num_pairs: how many pairs of objects an epoch trains on.
        count_compactly: computes the same counts, sparse if they are many.
        count_where_related: as that, but a pair counts as background only in an image that has a
            relation between its two labels.
        count_cooccurrences: computes which classes and which predicates share images.
        read_predicate_vectors: reads the mean word vector of each predicate that has one.
        read_knowledge: reads the edges of MODEL.RELATION_HEAD.GBNET.KNOWLEDGE.
    """

    vocabulary: Vocabulary
    count_label_pairs: Callable[[], np.ndarray]
    word_vectors: Mapping[str, np.ndarray] = field(default_factory=dict)
    is_residual: bool = False
    predicate_counts: Tensor | None = None
    num_pairs: int = 0
    count_compactly: Callable[[], LabelPairCounts] | None = None
    count_where_related: Callable[[], LabelPairCounts] | None = None
    count_cooccurrences: Callable[[], Cooccurrences] | None = None
    read_predicate_vectors: Callable[[], Mapping[str, np.ndarray]] = dict
    read_knowledge: Callable[[], Sequence[EdgeType]] = tuple

    def label_pair_counts(self) -> LabelPairCounts:
        """Returns the counts of `count_label_pairs`, which past a size hold only what was seen."""
        return (self.count_compactly or self.count_label_pairs)()

    def cooccurrences(self) -> Cooccurrences:
        """Returns the result of `count_cooccurrences`, which our trainer and hooks always set."""
        assert self.count_cooccurrences is not None, "this predictor needs count_cooccurrences"
        return self.count_cooccurrences()


class RelationPredictor(nn.Module):
    """The part of a relation head that differs from paper to paper.

    It works in two steps, so that pairs can be scored in chunks: `encode` sees all objects, and
    `score` any of their pairs. It knows no data set, predicate loss or debiasing method. Register
    a subclass in `RELATION_PREDICTOR_REGISTRY`, from which it is built with `cls(cfg)`.

    Attributes:
        tasks: those that it can be trained and tested for.
        reads_pixels: if False, the head builds no object or union features.
        reads_unions: if False, it builds no union features.
        reads_union_pixels: if False, a union feature is made of the two boxes' masks alone.
        reads_scene: whether `encode` needs `ObjectBatch.scene_tokens`.
        reads_word_vectors: whether `start_from` has a use for them.
        passes_messages: whether `encode` needs `ObjectBatch.pairs`. Pairs then depend on one
            another, so `--fast` leaves none of them out.
        union_dim, pair_feature_dim: the widths of union features and of `PairScores.features`,
            where they are not FEATURE_DIM.
        classifies_objects: if False, its object logits are the detector's, and have no loss.
        relabels_given: whether its object logits are trained, and rank, even with given labels.
        has_branches: whether `score_branch` gives the parts of its logits, as TDE needs.
        sums_branches: whether the logits are the sum of those. If not, it has `fuse_branches`.
        takes_vocabulary: whether a call may bring its own names. Such a predictor implements
            `knows_label`, `knows_predicate` and `load_renamed`.
    """

    tasks: Sequence[Task] = tuple(Task)
    reads_pixels = True
    reads_unions = True
    reads_union_pixels = True
    reads_scene = False
    reads_word_vectors = True
    passes_messages = False
    union_dim: int | None = None
    pair_feature_dim: int | None = None
    classifies_objects = True
    relabels_given = False
    has_branches = False
    sums_branches = True
    takes_vocabulary = False

    @classmethod
    def misfits(cls, cfg: CfgNode) -> Iterator[str]:
        """Yields a reason for each setting that it cannot work with. They are asked for early."""
        return iter(())

    def start_from(self, prior: DataPrior) -> None:
        """Sets the weights that depend on the data, once, before the first training step."""

    def encode(self, objects: ObjectBatch) -> Context:
        """Labels the objects of a batch, and computes all that their pairs have in common."""
        raise NotImplementedError

    def select_pairs(self, image: Detections, labels: Tensor, pairs: Tensor) -> Tensor:
        """Returns those of an image's (P, 2) pairs, with (N,) labels, that a prediction ranks."""
        return pairs

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        """Computes the predicate logits of some pairs. It may be called for many chunks."""
        raise NotImplementedError

    def pair_losses(
        self, context: Context, pairs: PairBatch, scores: PairScores, predicates: Tensor
    ) -> dict[str, Tensor]:
        """Returns the predictor's own losses on labelled pairs, with the same keys for every batch.

        A "loss_object" among them replaces the cross-entropy of the labels.

        Args:
            context, pairs, scores: the arguments and the result of `score` for the sampled pairs.
            predicates: their (P,) labels, with K for a pair that is not annotated.
        """
        return {}

    def score_branch(
        self, context: Context, pairs: PairBatch, branch: str, averaged: bool
    ) -> Tensor:
        """Computes one (P, K + 1) term of the logits; see `PairPredictions.branch_logits`."""
        raise NotImplementedError

    def fuse_branches(self, visual: Tensor, context: Tensor, frequency: Tensor) -> Tensor:
        """Computes (P, K + 1) logits from `PairScores.visual_logits` and two `score_branch`es."""
        raise NotImplementedError

    def knows_label(self, label: str) -> bool:
        """Says whether it can tell anything from this name. It has to accept the others too."""
        raise NotImplementedError

    def knows_predicate(self, predicate: str) -> bool:
        """Says whether it can score this predicate."""
        raise NotImplementedError

    def load_renamed(self, state: Mapping[str, Tensor], names: Vocabulary) -> None:
        """Loads the state dictionary of a predictor that may have other names than these `names`.

        Names that both have keep their weights.
        """
        raise NotImplementedError
