"""PE-Net (Zheng et al., 2023): pairs and predicates meet in a space made from word vectors.

Three losses keep the prototypes apart, and pairs near their own. With fewer than 11 labels, the
margin loss averages the rivals that there are. Under MODEL.RELATION_HEAD, its keys are PROTOTYPES,
EMBEDDING_DIM and WORD_VECTORS, which gives a predicate the mean of its words. The published PredCls
and SGCls figures include TEST.RELATION_NMS, so those configs turn it on.

In shapes there are N objects, P pairs, C classes and K predicates, and W is the width of that
space. Background comes last.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.layers.blocks import distance_fusion, fan_in_linear, two_layers
from sgg_d2.modeling.predictors.base import Context, DataPrior, ObjectBatch, PairBatch, PairScores
from sgg_d2.modeling.predictors.labelling import (
    ContextSizes,
    LateNMS,
    ObjectInputs,
    classify,
    copy_word_vectors,
    known_logits,
)
from sgg_d2.modeling.predictors.prototypes import (
    PrototypeContext,
    PrototypePredictor,
    margin_excess,
    nearest_prototypes,
    similarity_loss,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task

# The least squared distance between two prototypes, and from a pair to its rivals' beyond its own.
_SPACING = 7.0
_MARGIN = 1.0


class GatedSum(nn.Module):
    """Adds as much of a visual vector to a semantic one as a gate lets through, and refines that.

    Args:
        dim: W.
        dropout: the rate on the refinement.
        sign: 1 to add the visual vector, -1 to subtract it, and 0 if there is none.
    """

    def __init__(self, dim: int, dropout: float, sign: int) -> None:
        super().__init__()
        self.sign = sign
        if sign:
            self.gate = nn.Linear(2 * dim, dim)
        self.refine = nn.Linear(dim, dim)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(dim)

    def forward(self, semantic: Tensor, visual: Tensor | None) -> Tensor:
        """Maps two (M, W) to one."""
        if visual is not None:
            gate = self.gate(torch.cat([semantic, visual], dim=1)).sigmoid()
            semantic = semantic + self.sign * gate * visual
        return self.norm(semantic + self.dropout(self.refine(semantic).relu()))


class PrototypeEmbedding(PrototypePredictor):
    """The network that PE-Net and REACT share. A subclass labels objects and joins them as pairs.

    Args:
        sizes: the number of classes, and the widths of features and word vectors.
        num_predicates: K.
        dim: W. Pairs and prototypes are compared at twice that width.
        dropout: the rate of every dropout.
    """

    def __init__(self, sizes: ContextSizes, num_predicates: int, dim: int, dropout: float) -> None:
        super().__init__()
        self.pair_feature_dim = 2 * dim
        self.label_embedding = nn.Embedding(sizes.num_classes + 1, sizes.embedding_dim)
        self.predicate_embedding = nn.Embedding(num_predicates + 1, sizes.embedding_dim)
        self.subject_words, self.object_words, self.predicate_words = (
            two_layers(sizes.embedding_dim, max(dim // 2, 1), dim) for _ in range(3)
        )
        self.roles = nn.Linear(sizes.feature_dim, 2 * dim)
        self.visual = nn.Sequential(
            nn.Linear(dim, 2 * dim), nn.ReLU(), nn.Dropout(dropout), nn.Linear(2 * dim, dim)
        )
        self.subject_sum = GatedSum(dim, dropout, sign=1)
        self.object_sum = GatedSum(dim, dropout, sign=1)
        self.pair_sum = GatedSum(dim, dropout, sign=-1 if self.reads_unions else 0)
        self.dropout = nn.Dropout(dropout)
        self.head = two_layers(dim, dim, 2 * dim)

    def label(self, objects: ObjectBatch) -> tuple[Tensor, Tensor]:
        """Returns the (N, C + 1) logits and the (N,) final labels."""
        raise NotImplementedError

    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """Makes (P, W) of the (P, W) vectors of subjects and of objects."""
        raise NotImplementedError

    def unions(self, pairs: PairBatch) -> Tensor:
        """Returns the union features at the width W."""
        return pairs.union_features()

    def start_from(self, prior: DataPrior) -> None:
        super().start_from(prior)
        names = prior.vocabulary
        copy_word_vectors(self.label_embedding, names.classes, prior.word_vectors)
        copy_word_vectors(
            self.predicate_embedding, names.predicates, prior.read_predicate_vectors()
        )

    def encode(self, objects: ObjectBatch) -> PrototypeContext:
        logits, labels = self.label(objects)
        words = self.label_embedding(labels)
        # The object's half comes first, as in the published weights.
        as_object, as_subject = map(self.visual, self.roles(objects.features).chunk(2, dim=1))
        return PrototypeContext(
            logits,
            labels,
            self.subject_sum(self.subject_words(words), as_subject),
            self.object_sum(self.object_words(words), as_object),
            labels_are_final=True,
            prototypes=self._project(self.predicate_words(self.predicate_embedding.weight)),
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, PrototypeContext)
        joined = self.join(context.as_subject[pairs.subjects], context.as_object[pairs.objects])
        visual = self.visual(self.unions(pairs)) if self.reads_unions else None
        vectors = self._project(self.pair_sum(joined, visual))
        return PairScores(self.logits(vectors, context.prototypes), vectors)

    def pair_losses(
        self, context: Context, pairs: PairBatch, scores: PairScores, predicates: Tensor
    ) -> dict[str, Tensor]:
        assert isinstance(context, PrototypeContext)
        prototypes = context.prototypes
        excess = margin_excess(scores.features, prototypes, predicates)
        return {
            "loss_similarity": similarity_loss(prototypes, prototypes.detach()),
            "loss_spacing": (_SPACING - nearest_prototypes(prototypes, 1)).relu().mean(),
            "loss_margin": (_MARGIN + excess).relu().sum() / max(len(excess), 1),
        }

    def _project(self, vectors: Tensor) -> Tensor:
        return self.head(self.dropout(vectors.relu())).float()


@RELATION_PREDICTOR_REGISTRY.register()
class PENet(PrototypeEmbedding):
    """The prototype-based embedding network. Objects exchange nothing, and no table is added.

    Args:
        sizes: as for `PrototypeEmbedding`, and `hidden_dim` for the object classifier.
        num_predicates, dim, dropout: see `PrototypeEmbedding`.
        late_nms: chooses the labels in testing.
        labels_given: whether the task is PredCls, in which the object classifier is not trained.
    """

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        num_predicates: int,
        late_nms: LateNMS,
        labels_given: bool,
        dim: int = 2048,
        dropout: float = 0.2,
    ) -> None:
        super().__init__(sizes, num_predicates, dim, dropout)
        self.union_projection = two_layers(sizes.feature_dim, dim, dim)
        self.late_nms = late_nms
        self.inputs = ObjectInputs(sizes)
        self.object_input = fan_in_linear(sizes.object_input_dim, sizes.hidden_dim)
        self.object_classifier = fan_in_linear(sizes.hidden_dim, sizes.num_classes + 1)
        for part in (self.inputs, self.object_input, self.object_classifier):
            part.requires_grad_(not labels_given)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "late_nms": LateNMS.from_config(cfg),
            "labels_given": Task(head.TASK).labels_given,
            "dim": head.PROTOTYPES.DIM or max(head.FEATURE_DIM // 2, 1),
            "dropout": head.PROTOTYPES.DROPOUT,
        }

    def start_from(self, prior: DataPrior) -> None:
        super().start_from(prior)
        self.inputs.start_from(prior)

    def label(self, objects: ObjectBatch) -> tuple[Tensor, Tensor]:
        if objects.given_labels is not None:  # Spares the idle layers their work.
            return known_logits(objects), objects.given_labels
        states = self.object_input(self.inputs(objects))
        return classify(objects, self.object_classifier, states, self.late_nms)

    def join(self, subjects: Tensor, objects: Tensor) -> Tensor:
        return distance_fusion(subjects, objects)

    def unions(self, pairs: PairBatch) -> Tensor:
        return self.union_projection(pairs.union_features())
