"""The parts that MOTIFS, VCTree and the causal predictor share.

A `ContextModel` computes the object context, decodes labels from it and then computes the edge
context. A `FusionPredictor` combines the edge context of a pair with its union feature. In shapes
there are N objects, P pairs, C classes and K predicates. Background comes last.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import xavier_linear
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.labelling import (
    ContextSizes,
    copy_word_vectors,
    known_logits,
    position_embedding,
)
from sgg_d2.modeling.predictors.pair_table import PairTableModule, counts_of
from sgg_d2.structures.statistics import LabelPairCounts

START_WORD = "start"
_ROWS_AT_ONCE = 2**12


def log_frequencies(counts: np.ndarray) -> np.ndarray:
    """Returns the log frequencies along the last axis. A floor keeps unseen triplets in reach."""
    return np.log(counts / counts.sum(axis=-1, keepdims=True) + 1e-3)


class FrequencyBias(PairTableModule):
    """A learnt table of predicate logits for each ordered pair of labels, background included.

    Attributes:
        bias: (C + 1, C + 1, K + 1) by subject label, object label and predicate, or if that is too
            large (S, K + 1) for the `seen_pairs`.
    """

    bias: nn.Parameter

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        # Called "bias" so that SOLVER.WEIGHT_DECAY_BIAS applies: the published table never decays.
        super().__init__("bias", (num_classes + 1, num_classes + 1, num_predicates + 1))

    def start_from(
        self,
        counts: LabelPairCounts,
        logits_of: Callable[[np.ndarray], np.ndarray] = log_frequencies,
    ) -> None:
        """Sets each row of the table to the `logits_of` its row of (C + 1, C + 1, K + 1) counts."""
        self.fill(self.pairs_to_hold(counts), lambda x: logits_of(counts_of(counts, x)))

    def start_from_prior(self, prior: DataPrior) -> None:
        """Starts from the data's log frequencies, or at zero if a layout prior has those."""
        if prior.is_residual:
            self.make_room(prior)
        else:
            self.start_from(prior.label_pair_counts())

    def forward(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """Looks up (P, K + 1) logits for the (P,) labels of the subjects and of the objects."""
        if self.seen_pairs is not None:
            return self.sparse_rows(subject_labels, object_labels)
        rows = subject_labels * len(self.bias) + object_labels
        return F.embedding(rows, self.bias.flatten(0, 1))

    def expected(self, probabilities: Tensor, subjects: Tensor, objects: Tensor) -> Tensor:
        """Returns the (P, K + 1) expected logits of pairs whose labels are uncertain.

        Args:
            probabilities: (N, C + 1) the distribution of each object's label.
            subjects, objects: (P,) rows of those.
        """
        if self.seen_pairs is not None:
            return self._expected_of_sparse(probabilities, subjects, objects)
        by_subject = torch.einsum("na,abk->nbk", probabilities, self.bias)
        return torch.einsum("pb,pbk->pk", probabilities[objects], by_subject[subjects])

    def _expected_of_sparse(
        self, probabilities: Tensor, subjects: Tensor, objects: Tensor
    ) -> Tensor:
        """Adds to the unseen pairs' row how each other row differs, weighted by its chance."""
        subject_labels, object_labels = self.seen_labels()
        is_possible = probabilities.any(dim=0)  # Given labels leave very few.
        possible = (is_possible[subject_labels] & is_possible[object_labels]).nonzero()[:, 0]
        unseen = self.bias[-1].detach()
        logits = unseen.expand(len(subjects), -1)
        for rows in possible.split(_ROWS_AT_ONCE):
            chances = probabilities[:, subject_labels[rows]][subjects]
            chances = chances * probabilities[:, object_labels[rows]][objects]
            logits = logits + chances @ (self.bias[rows] - unseen)
        return logits


@dataclass(eq=False)
class EncodedObjects:
    """All that a `ContextModel` computes for N objects.

    Attributes:
        structure: the order or the trees that the encoders follow.
        inputs: (N, object_input_dim) visual feature, embedded label probabilities and position.
        object_context, edge_context: (N, hidden_dim) before and after the labels are decoded.
        logits: (N, C + 1) for the labels.
        labels: (N,) the given or decoded labels.
        edge_inputs: (N, embedding_dim + feature_dim) embedded label and visual feature.
        losses: those of learning the structure, in training.
    """

    structure: Any
    inputs: Tensor
    object_context: Tensor
    logits: Tensor
    labels: Tensor
    edge_inputs: Tensor
    edge_context: Tensor
    losses: dict[str, Tensor] = field(default_factory=dict)


class LabelDecoder(nn.Module):
    """Labels the objects one after another, each conditioned on the label of the one before.

    Attributes:
        runs_late_nms: whether its labels have been through `assign_labels`, and so are final.
    """

    runs_late_nms = False

    def __init__(self, sizes: ContextSizes, dropout: float) -> None:
        super().__init__()
        self.num_classes = sizes.num_classes
        # Row 0 stands for "no label yet", and label l is row l + 1.
        self.embedding = nn.Embedding(sizes.num_classes + 2, sizes.embedding_dim)
        self.classifier = nn.Linear(sizes.hidden_dim, sizes.num_classes + 1)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, inputs: Tensor, structure: Any, objects: ObjectBatch
    ) -> tuple[Tensor, Tensor]:
        """Decodes the labels of N objects.

        Args:
            inputs: (N, decoder_input_dim) the object encoder's input and the object context.
            structure: the order or the trees to follow, from `ContextModel.arrange`.
            objects: the batch, for its target labels and its boxes.

        Returns:
            (N, C + 1) logits, and (N,) labels that are never background.
        """
        raise NotImplementedError


class ContextModel(nn.Module):
    """Computes object context, then labels, then edge context. A subclass gives the structure.

    Args:
        sizes: the widths of the layers.
        object_encoder: maps (N, object_input_dim) and the structure to (N, hidden_dim).
        decoder: labels the objects from the object context.
        edge_encoder: maps (N, edge_input_dim) and the structure to (N, hidden_dim).
        labels_given: whether the task is PredCls, in which the decoder is not trained.
    """

    def __init__(
        self,
        sizes: ContextSizes,
        *,
        object_encoder: nn.Module,
        decoder: LabelDecoder,
        edge_encoder: nn.Module,
        labels_given: bool,
    ) -> None:
        super().__init__()
        self.sizes = sizes
        self.evidence_embedding = nn.Embedding(sizes.num_classes + 1, sizes.embedding_dim)
        self.label_embedding = nn.Embedding(sizes.num_classes + 1, sizes.embedding_dim)
        self.position_embedding = position_embedding(sizes)
        self.object_encoder = object_encoder
        # Idle in PredCls, but kept so that the three tasks have the same keys.
        self.decoder = decoder.requires_grad_(not labels_given)
        self.edge_encoder = edge_encoder

    def start_from(self, prior: DataPrior) -> None:
        """Starts the three embeddings of labels from word vectors, where there are any."""
        names = prior.vocabulary.classes
        copy_word_vectors(self.evidence_embedding, names, prior.word_vectors)
        copy_word_vectors(self.label_embedding, names, prior.word_vectors)
        copy_word_vectors(self.decoder.embedding, (START_WORD, *names), prior.word_vectors)

    def arrange(self, objects: ObjectBatch, evidence: Tensor) -> tuple[Any, dict[str, Tensor]]:
        """Returns the structure that the encoders and the decoder follow, and any losses on it.

        `evidence` is (N, embedding_dim): the label embeddings, averaged by `objects.evidence`.
        """
        raise NotImplementedError

    def forward(self, objects: ObjectBatch) -> EncodedObjects:
        """Encodes the objects of a batch, and decodes their labels unless those are given."""
        evidence = objects.evidence @ self.evidence_embedding.weight
        structure, losses = self.arrange(objects, evidence)
        positions = self.position_embedding(objects.geometry)
        inputs = torch.cat([objects.features, evidence, positions], dim=1)
        object_context = self.object_encoder(inputs, structure)

        if objects.given_labels is None:
            decoder_inputs = torch.cat([inputs, object_context], dim=1)
            logits, labels = self.decoder(decoder_inputs, structure, objects)
        else:
            logits, labels = known_logits(objects), objects.given_labels

        edge_inputs = torch.cat([self.label_embedding(labels), objects.features], dim=1)
        edge_context = self.edge_encoder(torch.cat([edge_inputs, object_context], dim=1), structure)
        return EncodedObjects(
            structure, inputs, object_context, logits, labels, edge_inputs, edge_context, losses
        )


def role_layer(hidden_dim: int, role_dim: int) -> nn.Linear:
    """Builds the layer from an edge context to two roles side by side: subject, then object."""
    layer = nn.Linear(hidden_dim, 2 * role_dim)
    nn.init.normal_(layer.weight, std=10 / hidden_dim**0.5)
    nn.init.zeros_(layer.bias)
    return layer


class PairProjection(nn.Module):
    """Projects each object's edge context as a subject and as an object.

    The context of a pair is the sum of one of each; see `pair_context`.

    Args:
        hidden_dim, feature_dim: the widths of the edge context and of the results.
        relu_on_roles: whether a ReLU stands between the two linear layers, as in VCTree.
    """

    def __init__(self, hidden_dim: int, feature_dim: int, relu_on_roles: bool) -> None:
        super().__init__()
        self.roles = role_layer(hidden_dim, hidden_dim)
        self.activation = nn.ReLU() if relu_on_roles else nn.Identity()
        self.pair = xavier_linear(2 * hidden_dim, feature_dim)

    def forward(self, edge_context: Tensor) -> tuple[Tensor, Tensor]:
        """Maps (N, hidden_dim) to (N, feature_dim) as subjects and (N, feature_dim) as objects."""
        as_subject, as_object = self.activation(self.roles(edge_context)).chunk(2, dim=1)
        # The pair layer is linear, so its halves can run once per object, not once per pair.
        subject_weight, object_weight = self.pair.weight.chunk(2, dim=1)
        as_subject = F.linear(as_subject, subject_weight, self.pair.bias)
        return as_subject, F.linear(as_object, object_weight)


def project_context(
    encoded: EncodedObjects, projection: PairProjection, decoder: LabelDecoder
) -> Context:
    """Turns what a context model with this decoder has computed into a predictor's `Context`."""
    roles: tuple[Tensor, Tensor] = projection(encoded.edge_context)
    return Context(encoded.logits, encoded.labels, *roles, encoded.losses, decoder.runs_late_nms)


def pair_context(context: Context, pairs: PairBatch) -> Tensor:
    """Returns the (P, feature_dim) context of pairs: the subject's part plus the object's."""
    subjects = context.as_subject.index_select(0, pairs.subjects)
    return subjects.add_(context.as_object.index_select(0, pairs.objects))


class FusionPredictor(RelationPredictor):
    """Classifies a pair's context times its union feature, and adds the frequency bias.

    Args:
        context_model: encodes the objects. A subclass builds it in `build_context_model`.
        num_predicates: K.
        frequency_bias: whether to add a `FrequencyBias`.
    """

    relu_on_roles = False

    @configurable
    def __init__(
        self, *, context_model: ContextModel, num_predicates: int, frequency_bias: bool = True
    ) -> None:
        super().__init__()
        sizes = context_model.sizes
        self.context_model = context_model
        self.projection = PairProjection(sizes.hidden_dim, sizes.feature_dim, self.relu_on_roles)
        self.classifier = xavier_linear(sizes.feature_dim, num_predicates + 1)
        self.frequency = (
            FrequencyBias(sizes.num_classes, num_predicates) if frequency_bias else None
        )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "context_model": cls.build_context_model(cfg),
            "num_predicates": cfg.MODEL.RELATION_HEAD.NUM_PREDICATES,
            "frequency_bias": cfg.MODEL.RELATION_HEAD.FREQUENCY_BIAS.ENABLED,
        }

    @classmethod
    def build_context_model(cls, cfg: CfgNode) -> ContextModel:
        """Builds this predictor's context model, which the causal predictor may use too."""
        raise NotImplementedError

    def start_from(self, prior: DataPrior) -> None:
        self.context_model.start_from(prior)
        if prior.is_residual:
            nn.init.zeros_(self.classifier.weight)
        if self.frequency is not None:
            self.frequency.start_from_prior(prior)

    def encode(self, objects: ObjectBatch) -> Context:
        encoded = self.context_model(objects)
        return project_context(encoded, self.projection, self.context_model.decoder)

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        features = pair_context(context, pairs) * pairs.union_features()
        logits = self.classifier(features)
        if self.frequency is not None:
            logits = logits + self.frequency(*pairs.ends_of(context.labels))
        return PairScores(logits, features)
