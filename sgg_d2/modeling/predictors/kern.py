"""KERN (Chen et al., 2019): gated graph networks whose edges are counted in the training data.

Its two tables, of the classes that share images and of the predicates of each pair of labels, are
counted at the start of a run, for any names, and are stored in the checkpoint. Under
MODEL.RELATION_HEAD, FREQUENCY_BIAS.OVERLAP_ONLY decides which relations count. Its sizes are
HIDDEN_DIM, MESSAGE_ROUNDS and KERN.READOUT_DIM. A classifier of more than 250 million weights is
refused, with the READOUT_DIM that would fit.

In shapes there are N objects, P pairs, C classes and K predicates, and H is the width of a state.
Background comes last.
"""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sgg_d2.errors import InputError
from sgg_d2.layers.blocks import sum_by_index
from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.labelling import (
    ContextSizes,
    known_labels,
    known_logits,
    per_class_nms,
)
from sgg_d2.modeling.predictors.messages import GatedCell
from sgg_d2.modeling.predictors.pair_table import PairTableModule, counts_of
from sgg_d2.precision import in_float32
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task
from sgg_d2.structures.statistics import Cooccurrences, LabelPairCounts

# A classifier reads a node for each of its classes, so it grows with the square of their number.
MAX_CLASSIFIER_WEIGHTS = 250_000_000
# Pairs go through their graphs in blocks, whose states have at most this many entries.
_ENTRIES_PER_BLOCK = 2**21


class PredicatePrior(PairTableModule):
    """The fixed share of each predicate, and of background, for each ordered pair of labels."""

    def __init__(self, num_classes: int, num_predicates: int) -> None:
        shape = num_classes + 1, num_classes + 1, num_predicates + 1
        super().__init__("shares", shape, value=1 / shape[2], is_learnt=False)

    def start_from(self, counts: LabelPairCounts) -> None:
        """Sets the table from (C + 1, C + 1, K + 1) training counts."""

        def shares(pairs: np.ndarray) -> np.ndarray:
            rows = counts_of(counts, pairs)
            return rows / rows.sum(axis=-1, keepdims=True)

        self.fill(self.pairs_to_hold(counts), shares)


class GraphNetwork(nn.Module):
    """The layers that KERN's two networks both have.

    Args:
        sizes: the widths of an object's feature and of a state.
        readout_dim: the width of what each node gives the classifier.
        num_nodes, num_outputs: the nodes of one graph, and the classes that it chooses among.
        num_rounds: how often messages are exchanged.
    """

    def __init__(
        self,
        sizes: ContextSizes,
        readout_dim: int,
        num_nodes: int,
        num_outputs: int,
        num_rounds: int,
    ) -> None:
        super().__init__()
        if (count := num_nodes * readout_dim * num_outputs) > MAX_CLASSIFIER_WEIGHTS:
            raise InputError(
                f"KERN's classifier for {num_outputs - 1:,} names would have {count:,} weights, "
                f"and the limit is {MAX_CLASSIFIER_WEIGHTS:,}. Lower MODEL.RELATION_HEAD.KERN."
                f"READOUT_DIM to {MAX_CLASSIFIER_WEIGHTS * readout_dim // count}"
            )
        hidden, self.num_rounds = sizes.hidden_dim, num_rounds
        self.object_input = nn.Linear(sizes.feature_dim, hidden)
        self.cell = GatedCell(2 * hidden, hidden, shares_gate=True)
        self.readout = nn.Linear(2 * hidden, readout_dim)
        self.classifier = nn.Linear(num_nodes * readout_dim, num_outputs)

    def read_out(self, last: Tensor, first: Tensor) -> Tensor:
        """Maps the (..., H) last states of nodes, and their first ones, to (..., readout_dim)."""
        of_last, of_first = self.readout.weight.chunk(2, dim=1)
        return (F.linear(last, of_last) + F.linear(first, of_first, self.readout.bias)).relu()


class ObjectNetwork(GraphNetwork):
    """Labels objects. Each has a node for every class, which hears the other objects' nodes.

    Attributes:
        cooccurrence: (C + 1, C + 1) the share of the images with one class that have another too.
    """

    cooccurrence: Tensor

    def __init__(self, sizes: ContextSizes, readout_dim: int, num_rounds: int) -> None:
        num_labels = sizes.num_classes + 1
        super().__init__(sizes, readout_dim, num_labels, num_labels, num_rounds)
        self.register_buffer("cooccurrence", torch.zeros(num_labels, num_labels))

    def start_from(self, counts: Cooccurrences) -> None:
        """Sets `cooccurrence` from the training images."""
        shares = counts.classes / np.maximum(counts.images_per_class, 1)[:, None]
        self.cooccurrence[:-1, :-1] = torch.from_numpy(shares)

    def forward(self, objects: ObjectBatch) -> Tensor:
        """Returns the (N, C + 1) logits."""
        edges, images = self.cooccurrence, objects.image_indices
        first = self.object_input(objects.features)[:, None]
        states = first.expand(-1, len(edges), -1)
        for _ in range(self.num_rounds):
            totals = sum_by_index(states.flatten(1), images, len(objects.images))
            others = totals[images].view_as(states) - states
            with in_float32(states):  # A sum over objects and classes can pass float16's range.
                messages = torch.cat([edges.T @ others, edges @ others], dim=2)
                states = self.cell(messages, states.float())
        return self.classifier(self.read_out(states, first).flatten(1))


class PairNetwork(GraphNetwork):
    """Classifies a pair by a graph of its own: subject, object, and a node for each predicate."""

    def __init__(
        self, sizes: ContextSizes, num_predicates: int, readout_dim: int, num_rounds: int
    ) -> None:
        super().__init__(sizes, readout_dim, num_predicates + 3, num_predicates + 1, num_rounds)
        self.pair_input = nn.Linear(sizes.feature_dim, sizes.hidden_dim)

    def forward(self, ends: Tensor, unions: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Runs the graphs of P pairs, a block at a time so that memory is bounded.

        Args:
            ends: (P, 2, H) the first states of subject and object.
            unions: (P, D) the union features, from which all predicate nodes start.
            shares: (P, K + 1) the weights of the edges between each predicate and the two ends.

        Returns:
            The (P, K + 1) logits, and the (P, readout_dim) mean of what the nodes gave for them.
        """
        size = max(_ENTRIES_PER_BLOCK // (shares.shape[1] * ends.shape[2]), 1)
        inputs = ends, self.pair_input(unions)[:, None], shares[..., None]
        blocks = list(zip(*(x.split(size) for x in inputs), strict=True))
        if torch.is_grad_enabled() and len(blocks) > 1:
            # Each block is computed again for its gradient, since keeping them all takes gigabytes.
            results = [checkpoint(self._run, *block, use_reentrant=False) for block in blocks]
        else:
            results = [self._run(*block) for block in blocks]
        logits, features = map(torch.cat, zip(*results, strict=True))
        return logits, features

    def _run(self, first_ends: Tensor, first: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        # A message is one vector twice over, so the halves of the layers on it can be added.
        layers: list[Any] = list(self.cell.from_message)
        halved = [(sum(layer.weight.chunk(2, dim=1)), layer.bias) for layer in layers]
        ends, predicates = first_ends, first
        for _ in range(self.num_rounds):
            from_predicates = (shares * predicates).sum(dim=1, keepdim=True)
            from_ends = ends.sum(dim=1, keepdim=True)
            to_ends = [F.linear(from_predicates, weight, bias) for weight, bias in halved]
            # The layers come before the shares, and so run once a pair and not K + 1 times.
            to_predicates = [shares * F.linear(from_ends, weight) + bias for weight, bias in halved]
            ends, predicates = (
                self.cell.step(to_ends, ends),
                self.cell.step(to_predicates, predicates),
            )
        nodes = torch.cat([self.read_out(ends, first_ends), self.read_out(predicates, first)], 1)
        return self.classifier(nodes.flatten(1)), nodes.mean(dim=1)


@RELATION_PREDICTOR_REGISTRY.register()
class KERN(RelationPredictor):
    """Labels objects by an `ObjectNetwork`, and then classifies each pair by a `PairNetwork`.

    Pairs do not depend on one another. In training, their edges follow the annotated labels.

    Args:
        sizes: the number of classes, and the widths of the features and of the states.
        num_predicates: K.
        convention: how the boxes are measured, for the NMS that picks labels in SGDet.
        labels_given: whether the task is PredCls, in which the object network is not trained.
        readout_dim, num_rounds: see `GraphNetwork`.
    """

    reads_word_vectors = False

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        num_predicates: int,
        convention: ContinuousBoxes,
        labels_given: bool,
        readout_dim: int = 512,
        num_rounds: int = 3,
    ) -> None:
        super().__init__()
        self.convention, self.pair_feature_dim = convention, readout_dim
        # Idle in PredCls, and kept there only so that SGCls can go on from these weights.
        self.object_network = None
        if not labels_given or (sizes.num_classes + 1) ** 2 * readout_dim <= MAX_CLASSIFIER_WEIGHTS:
            self.object_network = ObjectNetwork(sizes, readout_dim, num_rounds)
            self.object_network.requires_grad_(not labels_given)
        self.pair_network = PairNetwork(sizes, num_predicates, readout_dim, num_rounds)
        self.prior = PredicatePrior(sizes.num_classes, num_predicates)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head = cfg.MODEL.RELATION_HEAD
        return {
            "sizes": ContextSizes.from_config(cfg),
            "num_predicates": head.NUM_PREDICATES,
            "convention": build_box_convention(cfg),
            "labels_given": Task(head.TASK).labels_given,
            "readout_dim": head.KERN.READOUT_DIM,
            "num_rounds": head.MESSAGE_ROUNDS,
        }

    def start_from(self, prior: DataPrior) -> None:
        if self.object_network is not None:
            self.object_network.start_from(prior.cooccurrences())
        self.prior.start_from(prior.label_pair_counts())
        if prior.is_residual:
            nn.init.zeros_(self.pair_network.classifier.weight)

    def encode(self, objects: ObjectBatch) -> Context:
        if objects.given_labels is not None or self.object_network is None:
            logits, labels = known_logits(objects), known_labels(objects)
        elif objects.target_labels is not None:
            logits, labels = self.object_network(objects), objects.target_labels
        else:
            logits = self.object_network(objects)
            labels, _ = per_class_nms(logits, objects, self.convention)
        states = self.pair_network.object_input(objects.features)
        return Context(logits, labels, states, states, labels_are_final=True)

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        ends = torch.stack(pairs.ends_of(context.as_subject), dim=1)
        shares = self.prior.look_up(*pairs.ends_of(context.labels))
        return PairScores(*self.pair_network(ends, pairs.union_features(), shares))
