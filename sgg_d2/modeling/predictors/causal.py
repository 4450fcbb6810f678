"""The causal predictor of Tang et al. (2020), on the context of MOTIFS or of VCTree.

Under MODEL.RELATION_HEAD, CAUSAL_CONTEXT is MOTIFS or VCTree, whose keys then apply, and
CAUSAL_FUSION is sum or gate. Either context has the spatial term. Under a gate no branch cancels,
so the scorings tde, te and nie then need the costly union features too.

The averages that stand for unseen objects differ from those of the authors' code:

- They are pooled over all processes, and are right from the first steps. There each GPU has its
  own, which take thousands of steps to leave their initial values.
- That of the decoder's input is updated once a batch. With VCTree, their code updates it once an
  image, and never in PredCls.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor

from sgg_d2.errors import InputError
from sgg_d2.layers.blocks import RunningMean
from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.modeling.predictors.base import Context, ObjectBatch, PairBatch
from sgg_d2.modeling.predictors.branches import BranchedPredictor
from sgg_d2.modeling.predictors.context import (
    ContextModel,
    EncodedObjects,
    FusionPredictor,
    PairProjection,
    pair_context,
    project_context,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY


@RELATION_PREDICTOR_REGISTRY.register()
class Causal(BranchedPredictor):
    """A `BranchedPredictor` whose pairs add up the edge contexts of their two objects.

    Args:
        context_model: that of MOTIFS or of VCTree.
        num_predicates, convention, fusion: see `BranchedPredictor`.
    """

    context_model: ContextModel
    projection: PairProjection

    @configurable
    def __init__(
        self,
        *,
        context_model: ContextModel,
        num_predicates: int,
        convention: ContinuousBoxes,
        fusion: str = "sum",
    ) -> None:
        sizes = context_model.sizes
        super().__init__(
            sizes,
            context_model,
            PairProjection(sizes.hidden_dim, sizes.feature_dim, relu_on_roles=False),
            num_predicates=num_predicates,
            convention=convention,
            fusion=fusion,
        )
        self.average_decoder_input = RunningMean(sizes.decoder_input_dim)
        self.average_edge_input = RunningMean(sizes.embedding_dim + sizes.feature_dim)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        for reason in cls.misfits(cfg):  # detectron2's own tools do not ask.
            raise InputError(reason)
        head = cfg.MODEL.RELATION_HEAD
        context_predictor = RELATION_PREDICTOR_REGISTRY.get(head.CAUSAL_CONTEXT)
        return {
            "context_model": context_predictor.build_context_model(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "convention": build_box_convention(cfg),
            "fusion": head.CAUSAL_FUSION,
        }

    @classmethod
    def misfits(cls, cfg: CfgNode) -> Iterator[str]:
        name = cfg.MODEL.RELATION_HEAD.CAUSAL_CONTEXT
        if not issubclass(RELATION_PREDICTOR_REGISTRY.get(name), FusionPredictor):
            yield (
                f"MODEL.RELATION_HEAD.CAUSAL_CONTEXT: {name} has no context model; choose MOTIFS "
                "or VCTree. For the causal predictor on VTransE, set PREDICTOR to VTransE"
            )
        yield from super().misfits(cfg)

    def encode_both(self, objects: ObjectBatch) -> tuple[Context, Callable[[], Context]]:
        encoded = self.context_model(objects)
        if self.training:
            decoder_inputs = torch.cat([encoded.inputs, encoded.object_context], dim=1)
            self.average_decoder_input.update(decoder_inputs)
            self.average_edge_input.update(encoded.edge_inputs)
        factual = project_context(encoded, self.projection, self.context_model.decoder)
        return factual, partial(self._encode_averages, encoded, objects)

    def join(self, context: Context, pairs: PairBatch) -> Tensor:
        return pair_context(context, pairs).relu()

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
