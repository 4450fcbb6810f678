"""The steps that every context model takes, whatever structure it arranges the objects in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.modeling.features.geometry import BOX_ENCODING_DIM
from sgg_d2.modeling.layers import BatchNorm
from sgg_d2.modeling.predictors.base import DataPrior, ObjectBatch
from sgg_d2.modeling.predictors.priors import START_WORD, copy_word_vectors


@dataclass(frozen=True)
class ContextSizes:
    num_classes: int
    feature_dim: int = 4096
    embedding_dim: int = 200
    position_dims: Sequence[int] = (32, 128)
    hidden_dim: int = 512

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "ContextSizes":
        head = cfg.MODEL.RELATION_HEAD
        return cls(
            cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            head.FEATURE_DIM,
            head.EMBEDDING_DIM,
            tuple(head.POSITION_DIMS),
            head.HIDDEN_DIM,
        )

    @property
    def object_input_dim(self) -> int:
        return self.feature_dim + self.embedding_dim + self.position_dims[1]

    @property
    def decoder_input_dim(self) -> int:
        return self.object_input_dim + self.hidden_dim

    @property
    def edge_input_dim(self) -> int:
        return self.embedding_dim + self.feature_dim + self.hidden_dim


@dataclass(eq=False)
class EncodedObjects:
    """
    Attributes:
        structure: the order or the trees that the encoders follow.
        inputs: (N, object_input_dim) visual feature, label evidence and position.
        object_context, edge_context: (N, hidden_dim) before and after labels are settled.
        logits: (N, C + 1).
        labels: (N,).
        edge_inputs: (N, embedding_dim + feature_dim) settled label and visual feature.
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
    """Labels the objects one after another, each knowing the label of the one before."""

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
        """(N, decoder_input_dim) to (N, C + 1) logits and (N,) labels, never background."""
        raise NotImplementedError


class ContextModel(nn.Module):
    """Object context, then labels, then edge context. Subclasses supply the three networks.

    Both encoders map (N, input width) and the structure to (N, hidden_dim).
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
        narrow, wide = sizes.position_dims
        self.position_embedding = nn.Sequential(
            nn.Linear(BOX_ENCODING_DIM, narrow),
            BatchNorm(narrow, momentum=0.001),
            nn.Linear(narrow, wide),
            nn.ReLU(),
        )
        self.object_encoder = object_encoder
        # Idle in PredCls, but kept so that the three tasks have the same keys.
        self.decoder = decoder.requires_grad_(not labels_given)
        self.edge_encoder = edge_encoder

    def start_from(self, prior: DataPrior) -> None:
        names = prior.vocabulary.classes
        copy_word_vectors(self.evidence_embedding, names, prior.word_vectors)
        copy_word_vectors(self.label_embedding, names, prior.word_vectors)
        copy_word_vectors(self.decoder.embedding, (START_WORD, *names), prior.word_vectors)

    def arrange(self, objects: ObjectBatch, evidence: Tensor) -> tuple[Any, dict[str, Tensor]]:
        """The structure for the encoders, and any losses. `evidence` is (N, embedding_dim)."""
        raise NotImplementedError

    def forward(self, objects: ObjectBatch) -> EncodedObjects:
        evidence = objects.evidence @ self.evidence_embedding.weight
        structure, losses = self.arrange(objects, evidence)
        positions = self.position_embedding(objects.geometry)
        inputs = torch.cat([objects.features, evidence, positions], dim=1)
        object_context = self.object_encoder(inputs, structure)

        if objects.given_labels is None:
            decoder_inputs = torch.cat([inputs, object_context], dim=1)
            logits, labels = self.decoder(decoder_inputs, structure, objects)
        else:
            logits, labels = 2000 * objects.evidence - 1000, objects.given_labels

        edge_inputs = torch.cat([self.label_embedding(labels), objects.features], dim=1)
        edge_context = self.edge_encoder(torch.cat([edge_inputs, object_context], dim=1), structure)
        return EncodedObjects(
            structure, inputs, object_context, logits, labels, edge_inputs, edge_context, losses
        )
