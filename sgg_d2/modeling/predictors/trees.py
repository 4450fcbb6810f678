"""Builds VCTree's binary trees over each image's objects, and runs TreeLSTMs on a batch of them.

In shapes there are N objects, L of them in one level, and a cell's hidden state is H wide.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.errors import InputError
from sgg_d2.layers.blocks import Prepared, use_prepared_layers
from sgg_d2.modeling.predictors.base import ObjectBatch
from sgg_d2.modeling.predictors.context import ContextSizes, LabelDecoder
from sgg_d2.structures.instances import download, upload

ABSENT = -1


def maximum_spanning_tree(scores: Tensor) -> list[tuple[int, int]]:
    """Runs Prim's algorithm on (N, N) scores, on the CPU, whose rows are the parents.

    The root is the row with the highest mean. Ties go to the parent that joined first, then to the
    lowest child. They are common, since scores can underflow to zero.

    Returns:
        The (parent, child) edges in the order of joining, starting with (ABSENT, root).
    """
    if len(scores) == 0:
        return []
    edges = [(ABSENT, int(scores.mean(dim=1).argmax()))]
    table = np.nan_to_num(scores.numpy())
    outside = np.ones(len(table), dtype=bool)
    best_score = np.full(len(table), -np.inf)
    best_parent = np.zeros(len(table), dtype=np.int64)  # As a position in `edges`.
    for position in range(len(table) - 1):
        newest = edges[-1][1]
        outside[newest] = False
        is_better = table[newest] > best_score
        best_score[is_better], best_parent[is_better] = table[newest, is_better], position
        tied = np.flatnonzero(outside & (best_score == best_score[outside].max()))
        child = int(tied[best_parent[tied].argmin()])
        edges.append((edges[best_parent[child]][1], child))
    return edges


def binarize(edges: Sequence[tuple[int, int]]) -> np.ndarray:
    """Turns the edges of `maximum_spanning_tree` into a left-child right-sibling binary tree.

    Returns:
        (N, 2): each node's first child and its next sibling, or ABSENT.
    """
    children = np.full((len(edges), 2), ABSENT)
    last_child: dict[int, int] = {}
    for parent, child in edges[1:]:
        if parent in last_child:
            children[last_child[parent], 1] = child
        else:
            children[parent, 0] = child
        last_child[parent] = child
    return children


@dataclass(eq=False)
class Level:
    """The L nodes of one depth, in all trees.

    Attributes:
        nodes: (L,) rows of the batch.
        images: (L,) the image of each node.
        parents: (L,) positions in the level above; 0 for roots.
        children: (L, 2) positions in the level below, or ABSENT.
    """

    nodes: Tensor
    images: Tensor
    parents: Tensor
    children: Tensor


class Forest:
    """The binary trees of a batch, arranged by depth so that a level is computed in one step.

    Args:
        scores: the (N_i, N_i) edge scores of each image. No gradient flows back to them.

    Attributes:
        children: (N, 2) the left and right child of each node, as rows of the batch, or ABSENT.
        levels: the nodes by depth, roots first.
    """

    def __init__(self, scores: Sequence[Tensor]) -> None:
        self.num_images = len(scores)
        children, roots, offset = [], [], 0
        for image_scores in download([x.detach().float() for x in scores]):
            edges = maximum_spanning_tree(image_scores)
            local = binarize(edges)
            children.append(np.where(local == ABSENT, ABSENT, local + offset))
            roots += [root + offset for _, root in edges[:1]]
            offset += len(edges)
        self.children = np.concatenate(children)
        images = np.repeat(np.arange(len(scores)), list(map(len, scores)))
        levels = self._levels(np.array(roots, dtype=np.int64), images)
        order = torch.cat([nodes for nodes, *_ in levels])
        on_device = upload((levels, order, order.argsort()), scores[0].device)
        levels, self._order, self._places = on_device
        self.levels = [Level(*columns) for columns in levels]

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        """Splits (N, D) rows into one (L, D) for each level, roots first."""
        return rows.index_select(0, self._order).split([len(level.nodes) for level in self.levels])

    def join(self, by_level: Sequence[Tensor]) -> Tensor:
        """Undoes `split`."""
        return torch.cat(list(by_level)).index_select(0, self._places)

    def _levels(self, nodes: np.ndarray, images: np.ndarray) -> list[list[Tensor]]:
        """Returns the fields of each `Level`, on the host.

        There is at least one level, even an empty one, so that every layer gets a gradient.
        """
        levels: list[list[Tensor]] = []
        parents = np.zeros_like(nodes)
        while len(nodes) or not levels:
            children = self.children[nodes]
            exists = children != ABSENT
            positions = np.where(exists, exists.cumsum().reshape(-1, 2) - 1, ABSENT)
            columns = nodes, images[nodes], parents, positions
            levels.append([torch.tensor(column) for column in columns])
            nodes, parents = children[exists], exists.nonzero()[0]
        return levels


class _TreeCell(nn.Module):
    """A TreeLSTM cell with a highway gate, whose neighbours are two children or one parent.

    Gates are in the order input, output, one forget gate per neighbour, candidate, highway.
    """

    def __init__(self, input_dim: int, hidden_dim: int, num_neighbours: int) -> None:
        super().__init__()
        self.hidden_dim = hidden_dim
        num_gates = 4 + num_neighbours
        self.from_input = _orthogonal_blocks(input_dim, hidden_dim, num_gates)
        self.carry = _orthogonal_blocks(input_dim, hidden_dim, 1)
        self.from_neighbours = nn.ModuleList()
        for _ in range(num_neighbours):
            layer = _orthogonal_blocks(hidden_dim, hidden_dim, num_gates)
            nn.init.constant_(layer.bias[2 * hidden_dim : -2 * hidden_dim], 1 / num_neighbours)
            self.from_neighbours.append(layer)
        for projection in (self.from_input, self.carry):
            use_prepared_layers(projection)
            cast(Prepared, projection).may_round = False  # Context stays float32.

    def project(self, inputs: Tensor) -> Tensor:
        """Computes all that depends on the (N, D) inputs alone, as `forward` takes it.

        The inputs may be just the first columns. The others then count as zero.
        """
        inputs = F.pad(inputs, (0, self.carry.in_features - inputs.shape[1]))
        return torch.cat([self.from_input(inputs), self.carry(inputs)], dim=1)

    def project_rest(self, inputs: Tensor) -> Tensor:
        """Computes what the last columns of the inputs add to the result of `project`."""
        layers, width = (self.from_input, self.carry), inputs.shape[1]
        return torch.cat([F.linear(inputs, x.weight[:, -width:]) for x in layers], dim=1)

    def forward(self, projected: Tensor, *neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (L, H) hidden states and the (L, H) cell states of a level.

        Each neighbour is (L, 2H): its two states side by side, or zero where it is absent.
        """
        gates, carried = projected.tensor_split([-self.hidden_dim], dim=1)
        states, memories = zip(*(node.tensor_split(2, dim=1) for node in neighbours), strict=True)
        for layer, state in zip(self.from_neighbours, states, strict=True):
            gates = gates + layer(state)
        input_gate, output_gate, *forget_gates, candidate, highway = gates.split(self.hidden_dim, 1)
        memory = input_gate.sigmoid() * candidate.tanh()
        for forget_gate, neighbour_memory in zip(forget_gates, memories, strict=True):
            memory = memory + forget_gate.sigmoid() * neighbour_memory
        highway = highway.sigmoid()
        return highway * output_gate.sigmoid() * memory.tanh() + (1 - highway) * carried, memory


def _orthogonal_blocks(input_dim: int, hidden_dim: int, num_blocks: int) -> nn.Linear:
    layer = nn.Linear(input_dim, num_blocks * hidden_dim)
    for block in layer.weight.detach().chunk(num_blocks):
        nn.init.orthogonal_(block)
    nn.init.zeros_(layer.bias)
    return layer


class BiTreeLSTM(nn.Module):
    """A bidirectional TreeLSTM: leaves to root and root to leaves each give half of the output."""

    def __init__(self, input_dim: int, hidden_dim: int) -> None:
        super().__init__()
        if hidden_dim % 2:
            raise InputError(
                f"VCTree needs an even MODEL.RELATION_HEAD.HIDDEN_DIM, not {hidden_dim}"
            )
        self.upward = _TreeCell(input_dim, hidden_dim // 2, num_neighbours=2)
        self.downward = _TreeCell(input_dim, hidden_dim // 2, num_neighbours=1)

    def forward(self, inputs: Tensor, forest: Forest) -> Tensor:
        """Maps (N, input_dim) to (N, hidden_dim)."""
        return torch.cat([self._walk_up(inputs, forest), self._walk_down(inputs, forest)], dim=1)

    def _walk_up(self, inputs: Tensor, forest: Forest) -> Tensor:
        below, states = inputs.new_zeros(0, 2 * self.upward.hidden_dim), []
        steps = zip(forest.levels, forest.split(self.upward.project(inputs)), strict=True)
        for level, projected in reversed(list(steps)):
            # ABSENT is -1, so it finds the row of zeros that the padding adds.
            left, right = F.pad(below, (0, 0, 0, 1))[level.children].unbind(dim=1)
            state, memory = self.upward(projected, left, right)
            below = torch.cat([state, memory], dim=1)
            states.append(state)
        return forest.join(states[::-1])

    def _walk_down(self, inputs: Tensor, forest: Forest) -> Tensor:
        above, states = inputs.new_zeros(1, 2 * self.downward.hidden_dim), []
        steps = zip(forest.levels, forest.split(self.downward.project(inputs)), strict=True)
        for level, projected in steps:
            state, memory = self.downward(projected, above[level.parents])
            above = torch.cat([state, memory], dim=1)
            states.append(state)
        return forest.join(states)


class TreeDecoder(LabelDecoder):
    """Decodes labels from the root down, each conditioned on the label of the node's parent.

    It has no teacher forcing and no late NMS. In training it feeds on a sample of each label.
    """

    def __init__(self, sizes: ContextSizes, dropout: float) -> None:
        super().__init__(sizes, dropout)
        input_dim = sizes.decoder_input_dim + sizes.embedding_dim
        self.cell = _TreeCell(input_dim, sizes.hidden_dim, num_neighbours=1)

    def forward(
        self, inputs: Tensor, structure: Forest, objects: ObjectBatch
    ) -> tuple[Tensor, Tensor]:
        object_terms = structure.split(self.cell.project(inputs))
        label_terms = self.cell.project_rest(self.embedding.weight)
        # One mask for all nodes of an image.
        kept = self.dropout(inputs.new_ones(structure.num_images, self.cell.hidden_dim))
        above = inputs.new_zeros(1, 2 * self.cell.hidden_dim)
        rows_fed = torch.zeros(1, dtype=torch.int64, device=inputs.device)
        by_level = []
        for level, object_term in zip(structure.levels, object_terms, strict=True):
            projected = object_term + F.embedding(rows_fed[level.parents], label_terms)
            state, memory = self.cell(projected, above[level.parents])
            state = state * kept[level.images]
            above = torch.cat([state, memory], dim=1)
            by_level.append(self.classifier(state))
            rows_fed = self._label_to_feed(by_level[-1]) + 1
        logits = structure.join(by_level)
        return logits, logits[:, :-1].argmax(dim=1)

    def _label_to_feed(self, logits: Tensor) -> Tensor:
        of_classes = logits.detach()[:, :-1].float()
        if self.training:  # Gumbel noise makes the best a sample from the softmax.
            of_classes = of_classes - torch.empty_like(of_classes).exponential_().log()
        return of_classes.argmax(dim=1)
