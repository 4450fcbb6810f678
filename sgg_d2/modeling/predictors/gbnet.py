"""GB-Net (Zareian et al., 2020): messages between a scene graph and a graph of what is known.

The authors' graph has edges from WordNet and ConceptNet, and they did not release how they built
it. Ours is counted from the training data at the start of a run, with types of edge that we
inferred from their tables; see `knowledge_graph`. GB-Net-β is GB-Net with the training method
"class-balanced". Its keys under MODEL.RELATION_HEAD are:

- GBNET.KNOWLEDGE, a table of further facts with rows such as "chair,used for,sitting on,0.5": a
  source, any relation, a target and an optional weight. `data.knowledge` has its rules.
- GBNET.EDGE_TYPES, which makes room for those facts' relations. All edges together may have 250
  million entries, which is about 5,000 classes.
- WORD_VECTORS, without which the edges between names that are alike stay empty.
- HIDDEN_DIM and MESSAGE_ROUNDS. `messages` says what passing messages means for speed and size.

In shapes there are N objects, P pairs, C classes and K predicates, and H is the width of a state.
Background comes last.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.layers.blocks import mean_by_index, two_layers
from sgg_d2.layers.boxes import ContinuousBoxes, build_box_convention
from sgg_d2.modeling.predictors.base import (
    Context,
    DataPrior,
    ObjectBatch,
    PairBatch,
    PairScores,
    RelationPredictor,
)
from sgg_d2.modeling.predictors.knowledge_graph import KINDS, OWN_TYPES, KnowledgeGraph, pool
from sgg_d2.modeling.predictors.labelling import (
    CERTAIN,
    ContextSizes,
    best_labels,
    known_logits,
    per_class_nms,
)
from sgg_d2.modeling.predictors.messages import (
    GatedCell,
    MessageContext,
    check_crowding,
    listed_ends,
)
from sgg_d2.registry import RELATION_PREDICTOR_REGISTRY
from sgg_d2.structures import Task

_BRIDGES_PER_NODE = 5


def bridges(logits: Tensor) -> Tensor:
    """Turns (N, L) logits into edges: a softmax without background, of which the best 5 stay."""
    shares = logits[:, :-1].float().softmax(dim=1)
    best = shares.topk(min(_BRIDGES_PER_NODE, shares.shape[1]), dim=1)
    return torch.zeros_like(logits, dtype=shares.dtype).scatter(1, best.indices, best.values)


def _mlp(in_features: int, hidden: int, out_features: int) -> nn.Sequential:
    layers = two_layers(in_features, hidden, out_features)
    for layer in (layers[0], layers[2]):
        nn.init.xavier_normal_(layer.get_parameter("weight"))
    return layers


class Nodes(nn.Module):
    """The layers of one kind of node.

    Args:
        input_dim, dim: the widths of what a node starts from, and of its state.
        num_slots: how many messages, each a quarter as wide as a state, it receives side by side.
    """

    def __init__(self, input_dim: int, dim: int, num_slots: int) -> None:
        super().__init__()
        message_dim = max(dim // 4, 1)
        self.input = nn.Linear(input_dim, dim)
        self.send = _mlp(dim, max(dim // 2, 1), message_dim)
        self.receive = _mlp(num_slots * message_dim, num_slots * message_dim, dim)
        self.cell = GatedCell(dim, dim)
        self.output = _mlp(dim, dim, dim)

    def forward(self, slots: Sequence[Tensor], states: Tensor) -> Tensor:
        """Returns the next (M, H) states of M nodes, given the (M, ...) messages to them."""
        return self.cell(self.receive(torch.cat(list(slots), dim=1)).relu(), states)


@RELATION_PREDICTOR_REGISTRY.register()
class GBNet(RelationPredictor):
    """Bridges an image's objects and pairs to nodes for all classes and predicates.

    The four kinds of node exchange messages, and after each round the bridges are drawn anew, from
    how alike the states at their ends are. The last bridges are the prediction.

    Args:
        sizes: the number of classes, and the widths of features, word vectors and states.
        graph: what is known of classes and predicates.
        convention: how the boxes are measured, for the NMS that picks labels in SGDet.
        classifies_objects: whether it redraws the objects' bridges too. As published it does so
            only in SGCls, and SGDet runs on the weights of PredCls with the detector's labels.
        num_rounds: how often messages are exchanged.
    """

    passes_messages = True
    classifies_objects = False

    @configurable
    def __init__(
        self,
        sizes: ContextSizes,
        *,
        graph: KnowledgeGraph,
        convention: ContinuousBoxes,
        classifies_objects: bool,
        num_rounds: int = 3,
    ) -> None:
        super().__init__()
        self.graph, self.convention, self.num_rounds = graph, convention, num_rounds
        self.classifies_objects = classifies_objects
        self.pair_feature_dim = dim = sizes.hidden_dim
        known = {x: Nodes(sizes.embedding_dim, dim, graph.num_slots(x) + 1) for x in KINDS}
        seen = {x: Nodes(sizes.feature_dim, dim, num_slots=3) for x in ("object", "pair")}
        self.nodes: Any = nn.ModuleDict({**known, **seen})
        for kind in ("object", "class"):
            self.nodes[kind].output.requires_grad_(classifies_objects)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head, sizes = cfg.MODEL.RELATION_HEAD, ContextSizes.from_config(cfg)
        return {
            "sizes": sizes,
            "graph": KnowledgeGraph(
                sizes.num_classes, head.NUM_PREDICATES, sizes.embedding_dim, head.GBNET.EDGE_TYPES
            ),
            "convention": build_box_convention(cfg),
            "classifies_objects": Task(head.TASK) is Task.SGCLS,
            "num_rounds": head.MESSAGE_ROUNDS,
        }

    @classmethod
    def misfits(cls, cfg: CfgNode) -> Iterator[str]:
        room = cfg.MODEL.RELATION_HEAD.GBNET.EDGE_TYPES
        if any(have < need for have, need in zip(room, OWN_TYPES, strict=True)):
            yield (
                f"MODEL.RELATION_HEAD.GBNET.EDGE_TYPES must be at least {list(OWN_TYPES)} for the "
                f"edges that the training data gives, not {list(room)}"
            )

    def start_from(self, prior: DataPrior) -> None:
        self.graph.start_from(prior)
        if prior.is_residual:
            for parameter in self.nodes["pair"].output[-1].parameters():
                nn.init.zeros_(parameter)

    def encode(self, objects: ObjectBatch) -> MessageContext:
        check_crowding(objects, self.nodes["pair"].input.out_features)
        logits = bridged = known_logits(objects)
        labels = best_labels(logits)
        if not (self.training or self.classifies_objects) and objects.given_labels is None:
            labels, survives = per_class_nms(logits, objects, self.convention)
            bridged = logits.masked_fill(~F.pad(survives, (0, 1)), -CERTAIN)
        relabels = self.classifies_objects and objects.given_labels is None

        vectors: Any = self.graph.vectors
        known = {kind: self.nodes[kind].input(vectors[kind].weight) for kind in KINDS}
        states = self.nodes["object"].input(objects.features)
        edges = torch.cat([self.nodes["pair"].input(x.union_features()) for x in objects.pairs])
        places, results = [], []
        for rows, place, ends in _by_image(objects):
            first = known | {"object": states[rows], "pair": edges[place]}
            results.append(self._run(first, ends, bridged[rows], relabels))
            places.append(place)
        object_logits, pair_logits, features = map(torch.cat, zip(*results, strict=True))
        if relabels:
            logits, labels = object_logits, best_labels(object_logits)
        back = torch.cat(places).argsort()
        return MessageContext(
            *(logits, labels, states, states),
            labels_are_final=True,
            pair_features=features[back],
            pair_logits=pair_logits[back],
        )

    def score(self, context: Context, pairs: PairBatch) -> PairScores:
        assert isinstance(context, MessageContext)
        return PairScores(*context.of_pairs(pairs))

    def _run(
        self, states: Mapping[str, Tensor], ends: Tensor, object_logits: Tensor, relabels: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Takes all rounds on one image.

        Args:
            states: the first ones of each kind of node.
            ends: (2, P) the subject and the object of each pair.
            object_logits: (N, C + 1) from which the objects' first bridges are drawn.
            relabels: whether those are drawn anew after each round.

        Returns:
            The last object logits, the (P, K + 1) predicate logits, and the (P, H) features.
        """
        to_classes = bridges(object_logits)
        to_predicates = to_classes.new_zeros(len(states["pair"]), len(states["predicate"]))
        for _ in range(self.num_rounds):
            sent = {kind: nodes.send(states[kind]).relu() for kind, nodes in self.nodes.items()}
            by_role = [mean_by_index(sent["pair"], end, len(object_logits)) for end in ends]
            slots = {
                "class": [self.graph(sent, "class"), pool(to_classes, sent["object"])],
                "predicate": [self.graph(sent, "predicate"), pool(to_predicates, sent["pair"])],
                "object": [*by_role, to_classes @ sent["class"]],
                "pair": [*sent["object"][ends], to_predicates @ sent["predicate"]],
            }
            states = {kind: nodes(slots[kind], states[kind]) for kind, nodes in self.nodes.items()}
            features = self._output(states, "pair")
            pair_logits = features @ self._output(states, "predicate").T
            to_predicates = bridges(pair_logits)
            if relabels:
                object_logits = self._output(states, "object") @ self._output(states, "class").T
                to_classes = bridges(object_logits)
        return object_logits, pair_logits, features

    def _output(self, states: Mapping[str, Tensor], kind: str) -> Tensor:
        return self.nodes[kind].output(states[kind])


def _by_image(objects: ObjectBatch) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yields each image's rows, the (P,) places of its listed pairs, and their (2, P) ends."""
    ends = torch.stack(listed_ends(objects))
    images = objects.image_indices[ends[0]]
    sizes = images.bincount(minlength=len(objects.images)).tolist()
    first = 0
    for count, places in zip(objects.counts, images.argsort(stable=True).split(sizes), strict=True):
        yield slice(first, first + count), places, ends[:, places] - first
        first += count
