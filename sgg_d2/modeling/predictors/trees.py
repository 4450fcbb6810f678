"""Binary trees over each image's objects, arranged so that a batch is walked level by level."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

ABSENT = -1


def maximum_spanning_tree(scores: Tensor) -> list[tuple[int, int]]:
    """Prim's algorithm on (N, N) scores whose rows are parents, from the best row on average.

    Ties go to the parent that joined first, then to the lowest child. They are common, since
    scores can underflow to zero.

    Returns:
        (parent, child) in the order of joining, starting with (ABSENT, root).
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
    """(N, 2) each node's left child, which is its first child, and its right, its next sibling."""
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
        images: (L,) whose tree each is in.
        parents: (L,) positions in the level above; 0 for roots.
        children: (L, 2) positions in the level below, or ABSENT.
    """

    nodes: Tensor
    images: Tensor
    parents: Tensor
    children: Tensor


class Forest:
    """One tree per image, from its (N_i, N_i) edge scores. No gradient flows through it."""

    def __init__(self, scores: Sequence[Tensor]) -> None:
        self.num_images = len(scores)
        children, roots, offset = [], [], 0
        for image_scores in scores:
            edges = maximum_spanning_tree(image_scores.detach().float().cpu())
            local = binarize(edges)
            children.append(np.where(local == ABSENT, ABSENT, local + offset))
            roots += [root + offset for _, root in edges[:1]]
            offset += len(edges)
        self.children = np.concatenate(children)
        images = np.repeat(np.arange(len(scores)), [len(each) for each in scores])
        self.levels = self._levels(np.array(roots, dtype=np.int64), images, scores[0].device)
        self._order = torch.cat([level.nodes for level in self.levels])

    def split(self, rows: Tensor) -> Sequence[Tensor]:
        """(N, D) to one (L, D) for each level, roots first."""
        return rows.index_select(0, self._order).split([len(level.nodes) for level in self.levels])

    def join(self, by_level: Sequence[Tensor]) -> Tensor:
        """The inverse of `split`."""
        return torch.cat(list(by_level)).index_select(0, self._order.argsort())

    def _levels(self, nodes: np.ndarray, images: np.ndarray, device: torch.device) -> list[Level]:
        """At least one, even if it is empty, so that every layer takes part in every step."""
        levels: list[Level] = []
        parents = np.zeros_like(nodes)
        while len(nodes) or not levels:
            children = self.children[nodes]
            exists = children != ABSENT
            positions = np.where(exists, exists.cumsum().reshape(-1, 2) - 1, ABSENT)
            columns = nodes, images[nodes], parents, positions
            levels.append(Level(*(torch.tensor(column, device=device) for column in columns)))
            nodes, parents = children[exists], exists.nonzero()[0]
        return levels
