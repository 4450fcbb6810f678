"""From the contexts of two objects and their union feature to predicate logits."""

from typing import Any

from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.modeling.layers import xavier_linear
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.context import ContextModel
from sgg_d2.modeling.predictors.priors import FrequencyBias


class PairProjection(nn.Module):
    """Gives each object a subject role and an object role, whose sum is a pair's context."""

    def __init__(self, hidden_dim: int, feature_dim: int, relu_on_roles: bool) -> None:
        super().__init__()
        self.roles = nn.Linear(hidden_dim, 2 * hidden_dim)
        nn.init.normal_(self.roles.weight, std=10 / hidden_dim**0.5)
        nn.init.zeros_(self.roles.bias)
        self.activation = nn.ReLU() if relu_on_roles else nn.Identity()
        self.pair = xavier_linear(2 * hidden_dim, feature_dim)

    def forward(self, edge_context: Tensor) -> tuple[Tensor, Tensor]:
        """(N, hidden_dim) to two (N, feature_dim)."""
        as_subject, as_object = self.activation(self.roles(edge_context)).chunk(2, dim=1)
        # The pair layer is linear, so its halves can run once per object, not once per pair.
        subject_weight, object_weight = self.pair.weight.chunk(2, dim=1)
        return F.linear(as_subject, subject_weight, self.pair.bias), F.linear(
            as_object, object_weight
        )


def pair_context(context: Context, pairs: PairBatch) -> Tensor:
    """(P, feature_dim)."""
    subjects = context.as_subject.index_select(0, pairs.subjects)
    return subjects.add_(context.as_object.index_select(0, pairs.objects))


class FusionPredictor(RelationPredictor):
    """Classifies a pair's context times its union feature, and adds the frequency bias."""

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
        raise NotImplementedError

    def start_from(self, prior: DataPrior) -> None:
        self.context_model.start_from(prior)
        if prior.is_residual:
            nn.init.zeros_(self.classifier.weight)
        elif self.frequency is not None:
            self.frequency.start_from(prior.count_label_pairs())

    def encode(self, objects: ObjectBatch) -> Context:
        encoded = self.context_model(objects)
        as_subject, as_object = self.projection(encoded.edge_context)
        return Context(
            encoded.logits,
            encoded.labels,
            as_subject,
            as_object,
            encoded.losses,
            self.context_model.decoder.runs_late_nms,
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        features = pair_context(context, pairs) * pairs.union_features()
        logits = self.classifier(features)
        if self.frequency is not None:
            labels = context.labels
            logits = logits + self.frequency(labels[pairs.subjects], labels[pairs.objects])
        return PairScores(logits, features)
