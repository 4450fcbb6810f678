"""GPS-Net (Lin et al., 2020): the network of OpenPSG, with the authors' loss and table.

The authors released only parts of their network, and not the one behind their published figures.
OpenPSG reports none on VG150. Under MODEL.RELATION_HEAD, GPSNET.NODE_PRIORITY turns the authors'
loss on, and FREQUENCY_BIAS.ENABLED their softened table. In an image without relations that loss is
a focal loss here, where theirs is NaN. `messages` says what passing messages means for speed and
size.

In shapes there are N objects, P pairs, C classes and K predicates, and D is the feature width.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import distance_fusion, mean_by_index
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.context import FrequencyBias
from sgg_d2.modeling.predictors.labelling import (
    ContextSizes,
    ObjectInputs,
    classify,
)
from sgg_d2.modeling.predictors.messages import check_crowding, listed_ends
from sgg_d2.precision import in_float32
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task


def softened_frequencies(counts: np.ndarray) -> np.ndarray:
    """Returns the log softmax of the frequencies along the last axis, which differ by at most 1."""
    shares = counts / (counts.sum(axis=-1, keepdims=True) + 1e-3)
    return shares - np.log(np.exp(shares).sum(axis=-1, keepdims=True))


def node_priority_loss(logits: Tensor, targets: Tensor, related: Tensor, images: Tensor) -> Tensor:
    """Computes a focal loss on labels, which nears cross-entropy for well-connected objects.

    Args:
        logits, targets: (N, C + 1) and (N,).
        related: (M, 2) the pairs of objects that have a relation.
        images: (N,) the image of each object.
    """
    neighbours = related.sort(dim=1).values.unique(dim=0)
    degrees = neighbours.flatten().bincount(minlength=len(logits)).float()
    totals = images.bincount(degrees) if len(images) else degrees
    doubled = 2 * degrees / totals[images].clamp(min=1)
    focus = (-((1 - doubled) ** 5) * doubled.log()).clamp(max=2)
    cross_entropy = F.cross_entropy(logits.float(), targets, reduction="none")
    weights = (1 - (-cross_entropy.detach()).exp()) ** focus
    return (weights * cross_entropy).sum() / max(len(logits), 1)


class DirectedMessages(nn.Module):
    """One round of messages between objects, weighed by how much each pair matters."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        half, quarter = max(dim // 2, 1), max(dim // 4, 1)
        self.from_subject = nn.Linear(dim, dim)
        self.from_object = nn.Linear(dim, dim)
        self.from_union = nn.Linear(dim, dim)
        self.weigh = nn.Linear(dim, 1)
        self.send = nn.Linear(dim, half)
        self.receive = nn.Sequential(
            nn.Linear(2 * half, quarter), nn.LayerNorm(quarter), nn.ReLU(), nn.Linear(quarter, dim)
        )

    def importance(self, nodes: Tensor, pairs: PairBatch, unions: Tensor) -> Tensor:
        """Returns the (P,) logits of the pairs' weights, from (N, D) nodes and (P, D) unions."""
        ends = self.from_subject(nodes)[pairs.subjects] * self.from_object(nodes)[pairs.objects]
        return self.weigh(ends * self.from_union(unions))[:, 0]

    def forward(self, nodes: Tensor, importance: Tensor, objects: ObjectBatch) -> Tensor:
        """Returns the next (N, D) nodes, given the (P,) `importance` of `objects.pairs`."""
        subjects, others = listed_ends(objects)
        places = torch.cat([torch.arange(count, device=nodes.device) for count in objects.counts])
        # As published, a pair that is not listed still takes part, with a logit of 0.
        width = max(objects.counts)
        cells = subjects * width + places[others]
        # Sampling may list a pair twice.
        table = mean_by_index(importance[:, None], cells, len(nodes) * width)
        table = table.sigmoid().view(len(nodes), width)
        heard = []
        sent = self.send(nodes).relu().split(objects.counts)
        for weights, values in zip(table.split(objects.counts), sent, strict=True):
            weights = weights[:, : len(values)].clone().fill_diagonal_(0)
            weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-12)
            heard.append(torch.cat([weights @ values, weights.T @ values], dim=1))
        return (nodes + self.receive(torch.cat(heard))).relu()


@dataclass(eq=False, kw_only=True)
class GPSContext(Context):
    """A `Context` with what `encode` has kept of the P pairs of `ObjectBatch.pairs`.

    Attributes:
        unions: (P, D) their projected union features.
        gates: (P, K + 1) the logits of how far each trusts the frequency bias.
        objects: the batch, for the loss on labels.
    """

    unions: Tensor
    gates: Tensor
    objects: ObjectBatch


@RELATION_PREDICTOR_REGISTRY.register()
class GPSNet(RelationPredictor):
    """Passes direction-aware messages between objects, and lets each union gate the frequency bias.

    Args:
        sizes: the widths of the layers. Every state is `feature_dim` wide.
        num_predicates: K.
        labels_given: whether the task is PredCls, in which the object classifier is not trained.
        frequency_bias: whether to add the gated table, which starts from `softened_frequencies`.
        node_priority: whether labels are trained with `node_priority_loss`.
    """

    passes_messages = True

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        num_predicates: int,
        labels_given: bool,
        frequency_bias: bool = True,
        node_priority: bool = True,
    ) -> None:
        super().__init__()
        dim, self.node_priority = sizes.feature_dim, node_priority
        self.inputs = ObjectInputs(sizes)
        self.object_input = nn.Linear(sizes.object_input_dim, dim)
        self.messages = DirectedMessages(dim)
        self.object_classifier = nn.Linear(dim, sizes.num_classes + 1)
        self.object_classifier.requires_grad_(not labels_given)
        self.as_subject, self.as_object, self.as_union = (nn.Linear(dim, dim) for _ in range(3))
        self.classifier = nn.Linear(dim, num_predicates + 1)
        self.frequency, self.frequency_gate = None, None
        if frequency_bias:
            self.frequency = FrequencyBias(sizes.num_classes, num_predicates)
            self.frequency_gate = nn.Linear(dim, num_predicates + 1)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "labels_given": Task(head.TASK).labels_given,
            "frequency_bias": head.FREQUENCY_BIAS.ENABLED,
            "node_priority": head.GPSNET.NODE_PRIORITY,
        }

    def start_from(self, prior: DataPrior) -> None:
        self.inputs.start_from(prior)
        if prior.is_residual:
            nn.init.zeros_(self.classifier.weight)
        if self.frequency is not None and prior.is_residual:
            self.frequency.make_room(prior)
        elif self.frequency is not None:
            counts = (prior.count_where_related or prior.label_pair_counts)()
            self.frequency.start_from(counts, softened_frequencies)

    def encode(self, objects: ObjectBatch) -> GPSContext:
        check_crowding(objects, self.classifier.in_features)
        nodes = self.object_input(self.inputs(objects)).relu()
        kept = zip(*(self._keep(nodes, chunk) for chunk in objects.pairs), strict=True)
        importance, unions, gates = map(torch.cat, kept)
        nodes = self.messages(nodes, importance, objects)
        logits, labels = classify(objects, self.object_classifier, nodes)
        roles = self.as_subject(nodes), self.as_object(nodes)
        return GPSContext(logits, labels, *roles, unions=unions, gates=gates, objects=objects)

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, GPSContext)
        ends = distance_fusion(context.as_subject[pairs.subjects], context.as_object[pairs.objects])
        features = distance_fusion(ends, context.unions[pairs.positions])
        with in_float32(features):  # Two squares in a row can pass the range of float16.
            logits = self.classifier(features)
        if self.frequency is not None:
            table = self.frequency(*pairs.ends_of(context.labels))
            logits = logits + context.gates[pairs.positions].sigmoid() * table.log_softmax(dim=1)
        return PairScores(logits, features)

    def pair_losses(
        self, context: Context, pairs: PairBatch, scores: PairScores, predicates: Tensor
    ) -> dict[str, Tensor]:
        assert isinstance(context, GPSContext)
        objects, targets = context.objects, context.objects.target_labels
        if not self.node_priority or objects.given_labels is not None or targets is None:
            return {}
        is_related = predicates < scores.logits.shape[1] - 1
        related = torch.stack([pairs.subjects, pairs.objects], dim=1)[is_related]
        loss = node_priority_loss(context.object_logits, targets, related, objects.image_indices)
        return {"loss_object": loss}

    def _keep(self, nodes: Tensor, pairs: PairBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Returns all that is needed of a chunk's unions: importance, projection and gates."""
        unions = pairs.union_features()
        gate = self.frequency_gate
        gates = unions.new_zeros(len(unions), 0) if gate is None else gate(unions)
        return self.messages.importance(nodes, pairs, unions), self.as_union(unions), gates
