"""VTransE (Zhang et al., 2017) as Tang et al. (2020) have it: a pair is subject minus object.

Under MODEL.RELATION_HEAD, CAUSAL_FUSION is sum or gate, as for `Causal`, whose scorings it shares.

As published, it classifies objects even in PredCls, and takes a given label only as evidence. The
graph still has the given labels, each with the score of the model's own choice. With
VTRANSE.RELABEL_GIVEN False, given labels stand, which a small data set needs.

In shapes there are N objects and C classes. Background comes last.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.layers.blocks import RunningMean, fan_in_linear
from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.modeling.predictors.base import Context, DataPrior, ObjectBatch, PairBatch
from sgg_d2.modeling.predictors.branches import BranchedPredictor
from sgg_d2.modeling.predictors.context import role_layer
from sgg_d2.modeling.predictors.labelling import (
    ContextSizes,
    ObjectInputs,
    copy_word_vectors,
    known_logits,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task


class LoneObjects(nn.Module):
    """The layers that label each object and give it an edge context, without a look at others."""

    def __init__(self, sizes: ContextSizes) -> None:
        super().__init__()
        self.inputs = ObjectInputs(sizes)
        self.object_classifier = fan_in_linear(sizes.object_input_dim, sizes.num_classes + 1)
        self.label_embedding = nn.Embedding(sizes.num_classes + 1, sizes.embedding_dim)
        self.edge_encoder = fan_in_linear(sizes.object_input_dim, sizes.hidden_dim)

    def start_from(self, prior: DataPrior) -> None:
        """Starts the two embeddings of labels from word vectors, where there are any."""
        self.inputs.start_from(prior)
        copy_word_vectors(self.label_embedding, prior.vocabulary.classes, prior.word_vectors)

    def forward(self, looks: Tensor, embedded_labels: Tensor) -> Tensor:
        """Returns the (N, hidden_dim) edge context, given features joined with positions."""
        return self.edge_encoder(torch.cat([looks, embedded_labels], dim=1)).relu()


@RELATION_PREDICTOR_REGISTRY.register()
class VTransE(BranchedPredictor):
    """A `BranchedPredictor` whose objects exchange nothing, and whose pairs are differences.

    The label that a pair is conditioned on may be background, as published.

    Args:
        sizes, num_predicates, convention, fusion: see `BranchedPredictor`.
        labels_given: whether the task is PredCls.
        relabels_given: as published, take a given label only as evidence. The object classifier
            is then trained in PredCls too, chooses the labels, and its scores enter the ranking.
    """

    context_model: LoneObjects

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        num_predicates: int,
        convention: ContinuousBoxes,
        labels_given: bool,
        fusion: str = "sum",
        relabels_given: bool = True,
    ) -> None:
        super().__init__(
            sizes,
            LoneObjects(sizes),
            role_layer(sizes.hidden_dim, sizes.feature_dim),
            num_predicates=num_predicates,
            convention=convention,
            fusion=fusion,
            context_bias=False,
        )
        self.relabels_given, self.position_dim = relabels_given, sizes.position_dims[1]
        model = self.context_model
        for part in (model.inputs.evidence_embedding, model.object_classifier):
            part.requires_grad_(relabels_given or not labels_given)
        self.average_object_input = RunningMean(sizes.object_input_dim)
        self.average_edge_input = RunningMean(sizes.feature_dim + self.position_dim)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "convention": build_box_convention(cfg),
            "labels_given": Task(head.TASK).labels_given,
            "fusion": head.CAUSAL_FUSION,
            "relabels_given": head.VTRANSE.RELABEL_GIVEN,
        }

    def encode_both(self, objects: ObjectBatch) -> tuple[Context, Callable[[], Context]]:
        model = self.context_model
        inputs = model.inputs(objects)
        looks = torch.cat([objects.features, inputs[:, -self.position_dim :]], dim=1)
        if self.training:
            self.average_object_input.update(inputs)
            self.average_edge_input.update(looks)
        logits = self._object_logits(inputs, objects)
        labels = logits.argmax(dim=1)
        roles = self.projection(model(looks, model.label_embedding(labels))).chunk(2, dim=1)
        return Context(logits, labels, *roles), partial(self._encode_averages, objects)

    def join(self, context: Context, pairs: PairBatch) -> Tensor:
        return context.as_subject[pairs.subjects] - context.as_object[pairs.objects]

    def _object_logits(self, inputs: Tensor, objects: ObjectBatch) -> Tensor:
        if objects.given_labels is None or self.relabels_given:
            return self.context_model.object_classifier(inputs)
        return known_logits(objects)

    def _encode_averages(self, objects: ObjectBatch) -> Context:
        """Computes the counterfactual context, in which a label is a distribution."""
        model, count = self.context_model, len(objects.boxes)
        logits = self._object_logits(self.average_object_input.mean[None], objects)
        embedded = logits.softmax(dim=1) @ model.label_embedding.weight
        looks = self.average_edge_input.mean.expand(len(logits), -1)
        roles = self.projection(model(looks, embedded)).expand(count, -1).chunk(2, dim=1)
        logits = logits.expand(count, -1)
        return Context(logits, logits.argmax(dim=1), *roles)
