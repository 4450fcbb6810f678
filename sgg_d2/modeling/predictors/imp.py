"""Iterative message passing (Xu et al., 2017), in the form of Scene-Graph-Benchmark.pytorch.

Under MODEL.RELATION_HEAD, its keys are MESSAGE_ROUNDS, HIDDEN_DIM and UNION_PROJECTION_DIM, which
is that code's `up_dim`. `messages` says what passing messages means for speed and size.

In shapes there are N objects and P pairs, and H is the width of a state.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.layers.blocks import fan_in_linear, optional_projection, sum_by_index
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.labelling import ContextSizes, classify
from sgg_d2.modeling.predictors.messages import (
    MessageContext,
    check_crowding,
    listed_ends,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task


@RELATION_PREDICTOR_REGISTRY.register()
class IMP(RelationPredictor):
    """Gives objects and pairs a state each, and lets them refresh one another through GRUs.

    It reads no label, box or frequency table, so given labels do not change its predicates.

    Args:
        sizes: the number of classes, and the widths of the features and of the states.
        num_predicates: K.
        labels_given: whether the task is PredCls, in which the object classifier is not trained.
        num_rounds: how often messages are exchanged.
        union_projection_dim: the width that union features are projected to. 0 leaves them.
    """

    passes_messages = True
    reads_word_vectors = False

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        num_predicates: int,
        labels_given: bool,
        num_rounds: int = 3,
        union_projection_dim: int = 0,
    ) -> None:
        super().__init__()
        self.num_rounds = num_rounds
        self.pair_feature_dim = hidden = sizes.hidden_dim
        self.union_projection = optional_projection(sizes.feature_dim, union_projection_dim)
        self.object_input = fan_in_linear(sizes.feature_dim, hidden)
        self.pair_input = fan_in_linear(union_projection_dim or sizes.feature_dim, hidden)
        self.object_cell = nn.GRUCell(hidden, hidden)
        self.pair_cell = nn.GRUCell(hidden, hidden)
        gates = "from_subject", "from_object", "to_subject", "to_object"
        self.gates = nn.ModuleDict({name: nn.Linear(2 * hidden, 1) for name in gates})
        self.object_classifier = fan_in_linear(hidden, sizes.num_classes + 1)
        self.object_classifier.requires_grad_(not labels_given)
        self.classifier = fan_in_linear(hidden, num_predicates + 1)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "labels_given": Task(head.TASK).labels_given,
            "num_rounds": head.MESSAGE_ROUNDS,
            "union_projection_dim": head.UNION_PROJECTION_DIM,
        }

    def start_from(self, prior: DataPrior) -> None:
        if prior.is_residual:
            nn.init.zeros_(self.classifier.weight)

    def encode(self, objects: ObjectBatch) -> MessageContext:
        check_crowding(objects, self.classifier.in_features)
        nodes = self.object_cell(self.object_input(objects.features))
        edges = torch.cat(list(map(self._first_edges, objects.pairs)))
        ends = listed_ends(objects)
        for _ in range(self.num_rounds):
            nodes, edges = self._exchange(nodes, edges, *ends)
        logits, labels = classify(objects, self.object_classifier, nodes)
        return MessageContext(
            logits, labels, nodes, nodes, pair_features=edges, pair_logits=self.classifier(edges)
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, MessageContext)
        return PairScores(*context.of_pairs(pairs))

    def _first_edges(self, pairs: PairBatch) -> Tensor:
        unions = self.union_projection(pairs.union_features())
        return self.pair_cell(self.pair_input(unions).relu())

    def _exchange(
        self, nodes: Tensor, edges: Tensor, subjects: Tensor, objects: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Takes one round on the (N, H) objects and the (P, H) pairs, which have (P,) ends."""
        to_edges, to_nodes = [], []
        for role, rows in (("subject", subjects), ("object", objects)):
            ends = nodes[rows]
            both = torch.cat([ends, edges], dim=1)
            to_edges.append(self.gates[f"from_{role}"](both).sigmoid() * ends)
            heard = self.gates[f"to_{role}"](both).sigmoid() * edges
            # As published, a sum: an object hears more in a crowded image.
            to_nodes.append(sum_by_index(heard, rows, len(nodes)))
        return self.object_cell(sum(to_nodes), nodes), self.pair_cell(sum(to_edges), edges)
