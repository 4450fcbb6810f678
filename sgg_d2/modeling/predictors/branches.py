"""The three branches of Tang et al. (2020) that `Causal` and `VTransE` share, and their fusions.

In shapes there are N objects, P pairs and K predicates. Background comes last.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from sgg_d2.layers.blocks import RunningMean, xavier_linear
from sgg_d2.layers.boxes import (
    PAIR_DESCRIPTION_DIM,
    ContinuousBoxes,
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
from sgg_d2.modeling.predictors.context import FrequencyBias
from sgg_d2.modeling.predictors.labelling import ContextSizes


@dataclass(eq=False, kw_only=True)
class CausalContext(Context):
    """A `Context` with what a `BranchedPredictor` needs for geometry and for counterfactuals.

    Attributes:
        boxes: (N, 8) from `describe_boxes`, as fractions of the image's long side.
        averaged: computes, once, the counterfactual context of objects of average appearance.
    """

    boxes: Tensor
    averaged: Callable[[], Context]


class BranchedPredictor(RelationPredictor):
    """Fuses the logits of three branches, which the scorings of `debias.effects` take apart.

    The "visual" branch reads the union feature, the "context" branch the edge context and the
    geometry, and the "frequency" branch the two labels. In training it keeps moving averages of its
    inputs. Those are the intervention that gives a branch's counterfactual logits: what it would
    have said without seeing the objects.

    Args:
        sizes: the widths of the layers.
        context_model, projection: a subclass's layers up to the edge context, and after it.
        num_predicates: K.
        convention: how the boxes are measured.
        fusion: "sum" adds the branches. With "gate", the context's logits are multiplied by the
            sigmoid of the other two branches and a second layer on the context.
        context_bias: whether the context's classifier has a bias, and Xavier's initial weights.
    """

    has_branches = True

    def __init__(
        self,
        sizes: ContextSizes,
        context_model: nn.Module,
        projection: nn.Module,
        *,
        num_predicates: int,
        convention: ContinuousBoxes,
        fusion: str,
        context_bias: bool = True,
    ) -> None:
        super().__init__()
        self.context_model, self.projection = context_model, projection
        self.convention, self.sums_branches = convention, fusion == "sum"
        self.geometry_encoder = nn.Sequential(
            xavier_linear(PAIR_DESCRIPTION_DIM, sizes.hidden_dim),
            nn.ReLU(inplace=True),
            xavier_linear(sizes.hidden_dim, sizes.feature_dim),
            nn.ReLU(inplace=True),
        )
        shape = sizes.feature_dim, num_predicates + 1
        self.classifier = xavier_linear(*shape) if context_bias else nn.Linear(*shape, bias=False)
        self.visual_classifier = xavier_linear(*shape)
        self.frequency = FrequencyBias(sizes.num_classes, num_predicates)
        self.average_geometry = RunningMean(PAIR_DESCRIPTION_DIM)
        if not self.sums_branches:
            self.gate_classifier = xavier_linear(*shape)

    @classmethod
    def misfits(cls, cfg: CfgNode) -> Iterator[str]:
        head = cfg.MODEL.RELATION_HEAD
        if not (head.FREQUENCY_BIAS.ENABLED or head.LAYOUT_PRIOR.ENABLED):
            yield f"the {cls.__name__} predictor needs MODEL.RELATION_HEAD.FREQUENCY_BIAS.ENABLED"

    def encode_both(self, objects: ObjectBatch) -> tuple[Context, Callable[[], Context]]:
        """Returns the context of the objects, and a function that computes the counterfactual."""
        raise NotImplementedError

    def join(self, context: Context, pairs: PairBatch) -> Tensor:
        """Returns the (P, feature_dim) context of pairs, before their geometry multiplies it."""
        raise NotImplementedError

    def start_from(self, prior: DataPrior) -> None:
        self.context_model.start_from(prior)  # type: ignore[operator]
        self.frequency.start_from_prior(prior)
        if prior.is_residual:
            nn.init.zeros_(self.classifier.weight)
            nn.init.zeros_(self.visual_classifier.weight)

    def encode(self, objects: ObjectBatch) -> CausalContext:
        factual, averaged = self.encode_both(objects)
        boxes = [
            describe_boxes(image.boxes, self.convention) / max(*image.image_size, 100)
            for image in objects.images
        ]
        return CausalContext(**vars(factual), boxes=torch.cat(boxes), averaged=cache(averaged))

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        geometry = self._geometry(context, pairs)
        if self.training:
            self.average_geometry.update(geometry)
        features = self.join(context, pairs) * self.geometry_encoder(geometry)
        visual = self.visual_classifier(pairs.union_features())
        of_context = self._context_branch(features)
        frequency = self.frequency(*pairs.ends_of(context.labels))
        logits = self.fuse_branches(visual, of_context, frequency)
        if self.sums_branches:
            branches = {"visual": visual, "context": of_context, "frequency": frequency}
            return PairScores(logits, features, branches)
        return PairScores(logits, features, {"context": of_context.chunk(2, dim=1)[0]}, visual)

    def score_branch(
        self, context: Context, pairs: PairBatch, branch: str, averaged: bool
    ) -> Tensor:
        """Returns (P, K + 1) logits of "context" or "frequency": counterfactual if `averaged`.

        Under gate fusion, the context's logits are followed by as many for the gate.
        """
        assert isinstance(context, CausalContext)
        seen = context.averaged() if averaged else context
        if branch == "frequency":
            labels = seen.object_logits.float().softmax(dim=1)
            return self.frequency.expected(labels, pairs.subjects, pairs.objects)
        geometry = self.average_geometry.mean[None] if averaged else self._geometry(context, pairs)
        return self._context_branch(self.join(seen, pairs) * self.geometry_encoder(geometry))

    def fuse_branches(self, visual: Tensor, context: Tensor, frequency: Tensor) -> Tensor:
        if self.sums_branches:
            return visual + context + frequency
        logits, gate = context.chunk(2, dim=1)
        return logits * (visual + frequency + gate).sigmoid()

    def _context_branch(self, features: Tensor) -> Tensor:
        if self.sums_branches:
            return self.classifier(features)
        return torch.cat([self.classifier(features), self.gate_classifier(features)], dim=1)

    def _geometry(self, context: Context, pairs: PairBatch) -> Tensor:
        assert isinstance(context, CausalContext)
        return describe_pairs(*pairs.ends_of(context.boxes), self.convention)
