"""Small building blocks of the captioners."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

CELU_ALPHA = 1.3


class Memory(NamedTuple):
    """S sets of up to K vectors: (S, K, D) `vectors`, and a (S, K) `mask` of the real ones."""

    vectors: Tensor
    mask: Tensor

    @classmethod
    def from_rows(cls, rows: Tensor, sizes: Sequence[int]) -> "Memory":
        """From the (sum of sizes, D) vectors of all sets."""
        vectors = pad_sequence(list(rows.split(list(sizes))), batch_first=True)
        slots = torch.arange(vectors.shape[1], device=rows.device)
        return cls(vectors, slots < slots.new_tensor(sizes)[:, None])

    @classmethod
    def stack(cls, *members: Tensor) -> "Memory":
        """Full sets, from K tensors of shape (S, D)."""
        vectors = torch.stack(members, dim=1)
        return cls(vectors, vectors.new_ones(vectors.shape[:2], dtype=torch.bool))

    def mean(self) -> Tensor:
        """(S, D), which is zero for an empty set."""
        weights = self.mask / self.mask.sum(dim=1, keepdim=True).clamp(min=1)
        return (self.vectors * weights[..., None]).sum(dim=1)

    def ends(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """The (P, D) subjects and objects of (P, 3) rows of set, subject and object."""
        return self.vectors[pairs[:, 0], pairs[:, 1]], self.vectors[pairs[:, 0], pairs[:, 2]]


class AdditiveAttention(nn.Module):
    def __init__(self, memory_dim: int, query_dim: int, width: int, dropout: float) -> None:
        super().__init__()
        self.key = nn.Linear(memory_dim, width)  # Applied once for all steps, by the caller.
        self.query = nn.Linear(query_dim, width, bias=False)
        self.score = nn.Sequential(nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1, bias=False))

    def forward(self, memory: Memory, keys: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """For (S, K, width) keys and (S, query_dim): the (S, D) result and its (S, K) weights."""
        scores = self.score(keys + self.query(query)[:, None])[..., 0]
        weights = masked_softmax(scores, memory.mask)
        return (weights[..., None] * memory.vectors).sum(dim=1), weights


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Over the last axis. A row that is all masked comes out even, not as NaN."""
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim=-1)


def with_celu(layer: nn.Module, dropout: float) -> nn.Sequential:
    return nn.Sequential(layer, nn.CELU(CELU_ALPHA), nn.Dropout(dropout))


def with_relu(layer: nn.Module, dropout: float) -> nn.Sequential:
    return nn.Sequential(layer, nn.ReLU(), nn.Dropout(dropout))


def kaiming_linear(in_features: int, out_features: int) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    nn.init.zeros_(layer.bias)
    return layer
