"""The Transformer predictor of Scene-Graph-Benchmark.pytorch: MOTIFS with self-attention.

Under MODEL.RELATION_HEAD, its sizes are TRANSFORMER, ATTENTION_HEADS and HIDDEN_DIM, and
UNION_PROJECTION_DIM is that code's `up_dim`. Weights do not tell their number of heads, so an
import takes it to be 8 unless --opts says otherwise.

In shapes there are N objects, P pairs and K predicates. Background comes last.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.layers.blocks import optional_projection, xavier_linear
from sgg_d2.layers.boxes import BOX_ENCODING_DIM
from sgg_d2.modeling.predictors.attention import Attention, indivisible_widths
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.context import FrequencyBias, PairProjection, pair_context
from sgg_d2.modeling.predictors.labelling import (
    ContextSizes,
    LateNMS,
    ObjectInputs,
    classify,
    copy_word_vectors,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task


@dataclass(frozen=True)
class EncoderSizes:
    """The sizes of the two encoders. The defaults are the published ones.

    Attributes:
        object_layers, edge_layers: the depths of the encoders before and after the labels.
        num_heads, key_dim, value_dim: see `Attention`.
        inner_dim: the width inside a feed-forward block.
        dropout: the rate of every dropout.
    """

    object_layers: int = 4
    edge_layers: int = 2
    num_heads: int = 8
    key_dim: int = 512
    value_dim: int = 512
    inner_dim: int = 2048
    dropout: float = 0.1

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "EncoderSizes":
        head = cfg.MODEL.RELATION_HEAD
        sizes = {key.lower(): value for key, value in head.TRANSFORMER.items()}
        return cls(num_heads=head.ATTENTION_HEADS, **sizes)


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward block, each added to its input and then normalised."""

    def __init__(self, dim: int, sizes: EncoderSizes) -> None:
        super().__init__()
        heads = sizes.num_heads, sizes.key_dim, sizes.value_dim
        self.attention = attention = Attention(dim, *heads, sizes.dropout, bias=True)
        for layer in (attention.query, attention.key, attention.value):
            nn.init.normal_(layer.weight, std=(2 / (dim + layer.out_features / heads[0])) ** 0.5)
        nn.init.xavier_normal_(attention.output.weight)
        self.attention_norm = nn.LayerNorm(dim)
        self.expand = nn.Linear(dim, sizes.inner_dim)
        self.contract = nn.Linear(sizes.inner_dim, dim)
        self.final_norm = nn.LayerNorm(dim)
        self.dropout = nn.Dropout(sizes.dropout)

    def forward(self, states: Tensor) -> Tensor:
        """Maps the (N, dim) states of one image's objects to new ones."""
        states = self.attention_norm(states + self.dropout(self.attention(states, states)))
        return self.final_norm(states + self.dropout(self.contract(self.expand(states).relu())))


class Encoder(nn.Module):
    """Projects the objects to `dim`, and passes those of each image through `EncoderLayer`s."""

    def __init__(self, input_dim: int, dim: int, num_layers: int, sizes: EncoderSizes) -> None:
        super().__init__()
        self.input = nn.Linear(input_dim, dim)
        self.layers = nn.Sequential(*(EncoderLayer(dim, sizes) for _ in range(num_layers)))

    def forward(self, inputs: Tensor, counts: list[int]) -> Tensor:
        """Maps (N, input_dim) to (N, dim), for images with these numbers of objects."""
        by_image = self.input(inputs).split(counts)
        return torch.cat([self.layers(states) if len(states) else states for states in by_image])


@dataclass(eq=False, kw_only=True)
class TransformerContext(Context):
    """A `Context` with each object's two (N, hidden_dim) roles, as subject and as object."""

    roles: tuple[Tensor, ...]


@RELATION_PREDICTOR_REGISTRY.register()
class Transformer(RelationPredictor):
    """Computes object and edge context by self-attention, and labels all objects at once.

    A pair's logits are the sum of three: from its context times its union feature, from its context
    alone, and from the frequency bias.

    Args:
        sizes, encoder_sizes: the widths of the layers.
        num_predicates: K.
        late_nms: chooses the labels in testing.
        labels_given: whether the task is PredCls, in which the object classifier is not trained.
        frequency_bias: whether to add a `FrequencyBias`.
        union_projection_dim: the width that union features are projected to. 0 leaves them.
    """

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        encoder_sizes: EncoderSizes,
        *,
        num_predicates: int,
        late_nms: LateNMS,
        labels_given: bool,
        frequency_bias: bool = True,
        union_projection_dim: int = 0,
    ) -> None:
        super().__init__()
        hidden, (narrow, wide) = sizes.hidden_dim, sizes.position_dims
        dropout, num_labels = nn.Dropout(encoder_sizes.dropout), sizes.num_classes + 1
        positions = nn.Sequential(
            *(nn.Linear(BOX_ENCODING_DIM, narrow), nn.ReLU(), dropout),
            *(nn.Linear(narrow, wide), nn.ReLU(), dropout),
        )
        self.inputs = ObjectInputs(sizes, positions)
        self.object_encoder = Encoder(
            sizes.object_input_dim, hidden, encoder_sizes.object_layers, encoder_sizes
        )
        self.object_classifier = nn.Linear(hidden, num_labels).requires_grad_(not labels_given)
        self.late_nms = late_nms
        self.label_embedding = nn.Embedding(num_labels, sizes.embedding_dim)
        self.edge_encoder = Encoder(
            sizes.edge_input_dim, hidden, encoder_sizes.edge_layers, encoder_sizes
        )
        self.pair_feature_dim = width = union_projection_dim or sizes.feature_dim
        self.union_projection = optional_projection(sizes.feature_dim, union_projection_dim)
        self.projection = PairProjection(hidden, width, relu_on_roles=False)
        self.classifier = xavier_linear(width, num_predicates + 1)
        self.context_classifier = xavier_linear(2 * hidden, num_predicates + 1)
        self.frequency = (
            FrequencyBias(sizes.num_classes, num_predicates) if frequency_bias else None
        )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "encoder_sizes": EncoderSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "late_nms": LateNMS.from_config(cfg),
            "labels_given": Task(head.TASK).labels_given,
            "frequency_bias": head.FREQUENCY_BIAS.ENABLED,
            "union_projection_dim": head.UNION_PROJECTION_DIM,
        }

    @classmethod
    def misfits(cls, cfg: CfgNode) -> Iterator[str]:
        return indivisible_widths(cfg, "TRANSFORMER.KEY_DIM", "TRANSFORMER.VALUE_DIM")

    def start_from(self, prior: DataPrior) -> None:
        self.inputs.start_from(prior)
        copy_word_vectors(self.label_embedding, prior.vocabulary.classes, prior.word_vectors)
        if prior.is_residual:
            nn.init.zeros_(self.classifier.weight)
            nn.init.zeros_(self.context_classifier.weight)
        if self.frequency is not None:
            self.frequency.start_from_prior(prior)

    def encode(self, objects: ObjectBatch) -> TransformerContext:
        object_context = self.object_encoder(self.inputs(objects), objects.counts)
        logits, labels = classify(objects, self.object_classifier, object_context, self.late_nms)
        edge_inputs = [objects.features, object_context, self.label_embedding(labels)]
        edge_context = self.edge_encoder(torch.cat(edge_inputs, dim=1), objects.counts)
        as_subject, as_object = self.projection(edge_context)
        roles = self.projection.roles(edge_context).chunk(2, dim=1)
        return TransformerContext(
            logits, labels, as_subject, as_object, labels_are_final=True, roles=roles
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, TransformerContext)
        features = pair_context(context, pairs) * self.union_projection(pairs.union_features())
        roles = torch.cat([context.roles[0][pairs.subjects], context.roles[1][pairs.objects]], 1)
        logits = self.classifier(features) + self.context_classifier(roles)
        if self.frequency is not None:
            logits = logits + self.frequency(*pairs.ends_of(context.labels))
        return PairScores(logits, features)
