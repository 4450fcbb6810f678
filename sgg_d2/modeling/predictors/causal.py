"""The causal predictor of Tang et al. (2020): a sum of three branches that can be taken apart."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.layers.blocks import RunningMean, xavier_linear
from sgg_d2.layers.boxes import (
    PAIR_DESCRIPTION_DIM,
    ContinuousBoxes,
    build_box_convention,
    describe_boxes,
    describe_pairs,
)
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.context import (
    ContextModel,
    EncodedObjects,
    FrequencyBias,
    FusionPredictor,
    PairProjection,
    pair_context,
    project_context,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY


@dataclass(eq=False, kw_only=True)
class CausalContext(Context):
    """A `Context` with what the causal predictor needs for geometry and for counterfactuals.

    Attributes:
        boxes: (N, 8) from `describe_boxes`, as fractions of the image's long side.
        averaged: computes, once, the counterfactual context of objects of average appearance.
    """

    boxes: Tensor
    averaged: Callable[[], Context]


@RELATION_PREDICTOR_REGISTRY.register()
class Causal(RelationPredictor):
    """Sums the logits of three branches, which the scorings of `debias.effects` take apart.

    The "visual" branch reads the union feature, the "context" branch the edge context and the
    geometry, and the "frequency" branch the two labels. In training it keeps moving averages of its
    inputs. Those are the intervention that gives a branch's counterfactual logits: what it would
    have said without seeing the objects.

    Args:
        context_model: that of MOTIFS or of VCTree.
        num_predicates: K.
        convention: how the boxes are measured.
    """

    has_branches = True

    @configurable
    def __init__(
        self, *, context_model: ContextModel, num_predicates: int, convention: ContinuousBoxes
    ) -> None:
        super().__init__()
        sizes = context_model.sizes
        self.context_model = context_model
        self.convention = convention
        self.projection = PairProjection(sizes.hidden_dim, sizes.feature_dim, relu_on_roles=False)
        self.geometry_encoder = nn.Sequential(
            xavier_linear(PAIR_DESCRIPTION_DIM, sizes.hidden_dim),
            nn.ReLU(inplace=True),
            xavier_linear(sizes.hidden_dim, sizes.feature_dim),
            nn.ReLU(inplace=True),
        )
        self.classifier = xavier_linear(sizes.feature_dim, num_predicates + 1)
        self.visual_classifier = xavier_linear(sizes.feature_dim, num_predicates + 1)
        self.frequency = FrequencyBias(sizes.num_classes, num_predicates)
        self.average_geometry = RunningMean(PAIR_DESCRIPTION_DIM)
        self.average_decoder_input = RunningMean(sizes.decoder_input_dim)
        self.average_edge_input = RunningMean(sizes.embedding_dim + sizes.feature_dim)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        context_predictor = RELATION_PREDICTOR_REGISTRY.get(head.CAUSAL_CONTEXT)
        if not issubclass(context_predictor, FusionPredictor):
            name = context_predictor.__name__
            raise InputError(f"MODEL.RELATION_HEAD.CAUSAL_CONTEXT: {name} has no context model")
        if not (head.FREQUENCY_BIAS.ENABLED or head.LAYOUT_PRIOR.ENABLED):
            raise InputError(
                "the Causal predictor needs MODEL.RELATION_HEAD.FREQUENCY_BIAS.ENABLED"
            )
        return {
            "context_model": context_predictor.build_context_model(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "convention": build_box_convention(cfg),
        }

    def start_from(self, prior: DataPrior) -> None:
        self.context_model.start_from(prior)
        if prior.is_residual:
            nn.init.zeros_(self.classifier.weight)
            nn.init.zeros_(self.visual_classifier.weight)
            self.frequency.make_room(prior)
        else:
            self.frequency.start_from(prior.label_pair_counts())

    def encode(self, objects: ObjectBatch) -> CausalContext:
        encoded = self.context_model(objects)
        if self.training:
            decoder_inputs = torch.cat([encoded.inputs, encoded.object_context], dim=1)
            self.average_decoder_input.update(decoder_inputs)
            self.average_edge_input.update(encoded.edge_inputs)
        boxes = [
            describe_boxes(image.boxes, self.convention) / max(*image.image_size, 100)
            for image in objects.images
        ]
        factual = project_context(encoded, self.projection, self.context_model.decoder)
        averaged = cache(partial(self._encode_averages, encoded, objects))
        return CausalContext(**vars(factual), boxes=torch.cat(boxes), averaged=averaged)

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        geometry = self._geometry(context, pairs)
        if self.training:
            self.average_geometry.update(geometry)
        features = self._pair_features(context, pairs, geometry)
        labels = context.labels
        branches = {
            "visual": self.visual_classifier(pairs.union_features()),
            "context": self.classifier(features),
            "frequency": self.frequency(labels[pairs.subjects], labels[pairs.objects]),
        }
        logits = branches["visual"] + branches["context"] + branches["frequency"]
        return PairScores(logits, features, branches)

    def score_branch(
        self, context: Context, pairs: PairBatch, branch: str, averaged: bool
    ) -> Tensor:
        """Returns (P, K + 1) logits of "context" or "frequency": counterfactual if `averaged`."""
        assert isinstance(context, CausalContext)
        seen = context.averaged() if averaged else context
        if branch == "frequency":
            labels = seen.object_logits.float().softmax(dim=1)
            return self.frequency.expected(labels, pairs.subjects, pairs.objects)
        geometry = self.average_geometry.mean[None] if averaged else self._geometry(context, pairs)
        return self.classifier(self._pair_features(seen, pairs, geometry))

    def _geometry(self, context: Context, pairs: PairBatch) -> Tensor:
        assert isinstance(context, CausalContext)
        subjects, objects = context.boxes[pairs.subjects], context.boxes[pairs.objects]
        return describe_pairs(subjects, objects, self.convention)

    def _pair_features(self, context: Context, pairs: PairBatch, geometry: Tensor) -> Tensor:
        return pair_context(context, pairs).relu() * self.geometry_encoder(geometry)

    def _encode_averages(self, encoded: EncodedObjects, objects: ObjectBatch) -> Context:
        """Computes the counterfactual context. Structure and object context stay factual."""
        model, count = self.context_model, len(encoded.labels)
        logits, labels = encoded.logits, encoded.labels
        if objects.given_labels is None:
            inputs = self.average_decoder_input.mean.expand(count, -1)
            logits, labels = model.decoder(inputs, encoded.structure, objects)
        edge_inputs = [self.average_edge_input.mean.expand(count, -1), encoded.object_context]
        edge_context = model.edge_encoder(torch.cat(edge_inputs, dim=1), encoded.structure)
        return Context(logits, labels, *self.projection(edge_context))
