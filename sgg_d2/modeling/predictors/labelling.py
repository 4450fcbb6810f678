"""The parts with which predictors describe objects and choose their labels.

In shapes there are N objects and C classes. Background comes last.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.layers.blocks import BatchNorm
from sgg_d2.layers.boxes import BOX_ENCODING_DIM, ContinuousBoxes, build_box_convention
from sgg_d2.layers.nms import OnePerProposalFilter, assign_labels
from sgg_d2.modeling.predictors.base import DataPrior, ObjectBatch

CERTAIN = 1000.0  # The logit of a given label. All others get its negative.
_PER_CLASS_NMS_THRESHOLD = 0.3


@dataclass(frozen=True)
class ContextSizes:
    """The widths of the layers that most predictors have. The defaults are the published ones.

    Attributes:
        num_classes: C.
        feature_dim: the width of an object's visual feature, and of a pair's.
        embedding_dim: the width of a label's embedding.
        position_dims: the widths of the two layers that embed a box.
        hidden_dim: the width of the object context and of the edge context.
    """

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
        """The width of a visual feature, a label embedding and a position together."""
        return self.feature_dim + self.embedding_dim + self.position_dims[1]

    @property
    def decoder_input_dim(self) -> int:
        """The width of the object encoder's input and output together."""
        return self.object_input_dim + self.hidden_dim

    @property
    def edge_input_dim(self) -> int:
        """The width of a label embedding, a visual feature and the object context together."""
        return self.embedding_dim + self.feature_dim + self.hidden_dim


@torch.no_grad()
def copy_word_vectors(
    embedding: nn.Embedding, names: Sequence[str], vectors: Mapping[str, np.ndarray]
) -> None:
    """Sets row i of an embedding to the vector of `names[i]`, or leaves it if there is none."""
    for row, name in enumerate(names):
        if name in vectors:
            embedding.weight[row] = torch.from_numpy(vectors[name])


def position_embedding(sizes: ContextSizes) -> nn.Module:
    """Builds the usual network on the (N, 9) `encode_boxes`."""
    narrow, wide = sizes.position_dims
    return nn.Sequential(
        nn.Linear(BOX_ENCODING_DIM, narrow),
        BatchNorm(narrow, momentum=0.001),
        nn.Linear(narrow, wide),
        nn.ReLU(),
    )


class ObjectInputs(nn.Module):
    """Joins an object's visual feature, its embedded label probabilities and its position.

    Args:
        sizes: the widths of the layers.
        positions: takes the place of the usual `position_embedding`.
    """

    def __init__(self, sizes: ContextSizes, positions: nn.Module | None = None) -> None:
        super().__init__()
        self.evidence_embedding = nn.Embedding(sizes.num_classes + 1, sizes.embedding_dim)
        self.position_embedding = position_embedding(sizes) if positions is None else positions

    def start_from(self, prior: DataPrior) -> None:
        """Starts the embedding from word vectors, where there are any."""
        copy_word_vectors(self.evidence_embedding, prior.vocabulary.classes, prior.word_vectors)

    def forward(self, objects: ObjectBatch) -> Tensor:
        """Returns (N, object_input_dim)."""
        evidence = objects.evidence @ self.evidence_embedding.weight
        return torch.cat([objects.features, evidence, self.position_embedding(objects.geometry)], 1)


def known_logits(objects: ObjectBatch) -> Tensor:
    """Returns (N, C + 1) logits that are certain of given labels, or else are the detector's."""
    if objects.given_labels is not None:
        return CERTAIN * (2 * objects.evidence - 1)
    by_image = zip(objects.images, objects.evidence.split(objects.counts), strict=True)
    return torch.cat([p.log() if x.class_logits is None else x.class_logits for x, p in by_image])


def known_labels(objects: ObjectBatch) -> Tensor:
    """Returns the (N,) given labels, or else the detector's."""
    by_image = zip(objects.images, objects.evidence.split(objects.counts), strict=True)
    return torch.cat([best_labels(p) if x.classes is None else x.classes for x, p in by_image])


def best_labels(logits: Tensor) -> Tensor:
    """Returns the (N,) likeliest labels of (N, C + 1) logits, which are never background."""
    return logits[:, :-1].argmax(dim=1)


@dataclass(frozen=True)
class LateNMS:
    """Labels the objects of a batch by `assign_labels`, whose arguments its attributes are."""

    convention: ContinuousBoxes
    threshold: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "LateNMS":
        return cls(build_box_convention(cfg), cfg.MODEL.RELATION_HEAD.LATE_NMS_THRESH)

    def __call__(self, logits: Tensor, objects: ObjectBatch) -> Tensor:
        """Returns (N,) labels for (N, C + 1) logits."""
        by_image = zip(logits.split(objects.counts), objects.images, strict=True)
        settings = self.convention, self.threshold
        return torch.cat([assign_labels(z, image.class_boxes, *settings) for z, image in by_image])


def classify(
    objects: ObjectBatch, classifier: nn.Module, states: Tensor, nms: LateNMS | None = None
) -> tuple[Tensor, Tensor]:
    """Labels the objects from their (N, D) states, unless labels are given.

    Args:
        classifier: maps the states to logits.
        nms: chooses the labels in testing. Otherwise each object takes its best.

    Returns:
        (N, C + 1) logits and (N,) labels.
    """
    if objects.given_labels is not None:
        return known_logits(objects), objects.given_labels
    logits = classifier(states)
    return logits, nms(logits, objects) if nms and not classifier.training else best_labels(logits)


def per_class_nms(
    logits: Tensor, objects: ObjectBatch, convention: ContinuousBoxes
) -> tuple[Tensor, Tensor]:
    """Gives each object its best class among those in which it survives NMS, as KERN does.

    Args:
        logits: (N, C + 1).
        objects: the batch. Given boxes, which have no box for each class, survive in all.
        convention: how the boxes are measured.

    Returns:
        The (N,) labels, and the (N, C) mask of the classes in which each object survives.
    """
    nms = OnePerProposalFilter(convention, -1.0, _PER_CLASS_NMS_THRESHOLD, -1)
    scores = logits.detach().float().softmax(dim=1)[:, :-1]
    survives = torch.ones_like(scores, dtype=torch.bool)
    parts = objects.images, scores.split(objects.counts), survives.split(objects.counts)
    for image, of_image, mask in zip(*parts, strict=True):
        if image.class_boxes is not None:
            mask.copy_(nms.survivors(of_image, image.class_boxes))
    return (scores * survives).argmax(dim=1), survives
