"""The twins of VCTree's steps: they build one image's tree, and walk it a node at a time.

In shapes there are N objects, and a cell's hidden state is H wide.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from sgg_d2.deploy.contexts import with_row
from sgg_d2.deploy.loops import repeat
from sgg_d2.deploy.tracing import twin_of
from sgg_d2.modeling.predictors import ObjectBatch
from sgg_d2.modeling.predictors.trees import BiTreeLSTM, TreeDecoder
from sgg_d2.modeling.predictors.vctree import EdgeScorer, TreeContext


class Tree(NamedTuple):
    """A left-child right-sibling binary tree, in which N stands for a node that is absent.

    Attributes:
        order: (N,) the nodes as they joined it, so that each comes after its parent.
        parents: (N,) the node above each in the binary tree.
        children: (N, 2) each node's first child and its next sibling.
    """

    order: Tensor
    parents: Tensor
    children: Tensor


def spanning_tree(scores: Tensor) -> Tree:
    """Does as `maximum_spanning_tree` and `binarize` for (N, N) scores, with the same ties."""
    count, nodes = scores.shape[0], torch.arange(scores.shape[0])
    absent = torch.zeros_like(nodes) + count

    def join(position: Tensor, newest: Tensor, joined: Tensor, best: Tensor, by: Tensor) -> Any:
        """Adds the newest node, and chooses the next. `by` has the places of the best parents."""
        joined = torch.where(nodes == newest, position, joined)
        is_outside = joined == count
        is_better = is_outside & (scores[newest] > best)
        best, by = (
            torch.where(is_better, scores[newest], best),
            torch.where(is_better, position, by),
        )
        is_tied = is_outside & (best == (best * is_outside).max())
        return torch.where(is_tied, by, absent).float().argmin(dim=0), joined, best, by

    root = scores.mean(dim=1).argmax(dim=0)
    _, joined, _, by = repeat(count, join, root, absent, -torch.ones_like(scores[0]), absent)

    def earliest(is_candidate: Tensor) -> Tensor:
        place = torch.where(is_candidate, joined, absent).amin(dim=1)
        return torch.cat([order, absent[:1]])[place]

    order = joined.argsort()
    first_child = earliest(joined[:, None] == by)
    next_sibling = earliest((by[:, None] == by) & (joined[:, None] < joined))
    parents = earliest((nodes[:, None] == first_child) | (nodes[:, None] == next_sibling))
    return Tree(order, parents, torch.stack([first_child, next_sibling], dim=1))


@twin_of(TreeContext.arrange)
def _arrange(context: TreeContext, objects: ObjectBatch, evidence: Tensor) -> Any:
    (logits,) = context.edge_scorer(objects, evidence)
    return spanning_tree(logits.sigmoid()), {}


@twin_of(EdgeScorer.expected_prior)
def _expected_prior(scorer: EdgeScorer, labels: Tensor) -> Tensor:
    prior = scorer.label_prior
    if scorer.seen_pairs is None:
        return labels @ prior @ labels.T
    subjects, objects = scorer.seen_labels()
    return (labels[:, subjects] * (prior[:-1] - prior[-1])) @ labels[:, objects].T + prior[-1]


def _blank_states(cell: Any, tree: Tree) -> Tensor:
    """Gives (N + 1, 2H) zeros for hidden and cell states. The last row is the absent node's."""
    return torch.zeros(tree.order.shape[0] + 1, 2 * cell.hidden_dim)


def _walk(cell: Any, inputs: Tensor, tree: Tree, order: Tensor, neighbours: Tensor) -> Tensor:
    """Gives the (N, H) states of nodes that each read their (N, 1 or 2) neighbours, in order."""
    projected = cell.project(inputs)

    def step(index: Tensor, states: Tensor) -> list[Tensor]:
        node = order[index]
        around = states[neighbours[node]]
        rows = [around[i : i + 1] for i in range(len(cell.from_neighbours))]
        return [with_row(states, node, torch.cat(cell(projected[node][None], *rows), dim=1))]

    (states,) = repeat(order.shape[0], step, _blank_states(cell, tree))
    return states[:-1, : cell.hidden_dim]


@twin_of(BiTreeLSTM.forward)
def _run_tree_lstm(encoder: BiTreeLSTM, inputs: Tensor, tree: Tree) -> Tensor:
    upward = _walk(encoder.upward, inputs, tree, tree.order.flip(0), tree.children)
    downward = _walk(encoder.downward, inputs, tree, tree.order, tree.parents[:, None])
    return torch.cat([upward, downward], dim=1)


@twin_of(TreeDecoder.forward)
def _decode_tree(
    decoder: TreeDecoder, inputs: Tensor, tree: Tree, objects: ObjectBatch
) -> tuple[Tensor, Tensor]:
    cell = decoder.cell
    object_terms, label_terms = cell.project(inputs), cell.project_rest(decoder.embedding.weight)

    def step(index: Tensor, states: Tensor, fed: Tensor) -> tuple[Tensor, Tensor]:
        node = tree.order[index]
        parent = tree.parents[node]
        state, memory = cell(object_terms[node] + label_terms[fed[parent]], states[parent][None])
        label = decoder.classifier(state)[:, :-1].argmax(dim=1, keepdim=True)
        states = with_row(states, node, torch.cat([state, memory], dim=1))
        return states, with_row(fed, node, label + 1)

    blank = _blank_states(cell, tree)
    states, _ = repeat(inputs.shape[0], step, blank, blank[:, :1].long())
    logits = decoder.classifier(states[:-1, : cell.hidden_dim])
    return logits, logits[:, :-1].argmax(dim=1)
