"""The small layers that the captioners and the other topic heads share."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

CELU_ALPHA = 1.3


class Memory(NamedTuple):
    """A batch of S sets of up to K vectors, which a decoder can attend to.

    Attributes:
        vectors: (S, K, D), padded with zeros.
        mask: (S, K), which is True for the vectors that are not padding.
    """

    vectors: Tensor
    mask: Tensor

    @classmethod
    def from_rows(cls, rows: Tensor, sizes: Sequence[int]) -> "Memory":
        """Splits (sum of sizes, D) vectors into sets of the given sizes."""
        vectors = pad_sequence(list(rows.split(list(sizes))), batch_first=True)
        slots = torch.arange(vectors.shape[1], device=rows.device)
        return cls(vectors, slots < slots.new_tensor(sizes)[:, None])

    @classmethod
    def stack(cls, *members: Tensor) -> "Memory":
        """Makes S sets of K vectors each from K tensors of shape (S, D)."""
        vectors = torch.stack(members, dim=1)
        return cls(vectors, vectors.new_ones(vectors.shape[:2], dtype=torch.bool))

    def mean(self) -> Tensor:
        """Returns the (S, D) mean of each set, which is zero for an empty one."""
        weights = self.mask / self.mask.sum(dim=1, keepdim=True).clamp(min=1)
        return (self.vectors * weights[..., None]).sum(dim=1)

    def ends(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the (P, D) subjects and objects for (P, 3) indices of set, subject and object."""
        return self.vectors[pairs[:, 0], pairs[:, 1]], self.vectors[pairs[:, 0], pairs[:, 2]]


class AdditiveAttention(nn.Module):
    """Attention that scores each vector with a hidden tanh layer of `width` units."""

    def __init__(self, memory_dim: int, query_dim: int, width: int, dropout: float) -> None:
        super().__init__()
        self.key = nn.Linear(memory_dim, width)  # Applied once for all steps, by the caller.
        self.query = nn.Linear(query_dim, width, bias=False)
        self.score = nn.Sequential(nn.Tanh(), nn.Dropout(dropout), nn.Linear(width, 1, bias=False))

    def forward(self, memory: Memory, keys: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Attends to each of S sets once.

        Args:
            memory: the sets, of K vectors of width D.
            keys: (S, K, width), which is `self.key(memory.vectors)`.
            query: (S, query_dim).

        Returns:
            The (S, D) weighted sums and the (S, K) weights.
        """
        scores = self.score(keys + self.query(query)[:, None])[..., 0]
        weights = masked_softmax(scores, memory.mask)
        return (weights[..., None] * memory.vectors).sum(dim=1), weights


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Takes the softmax over the last axis where `mask` is True.

    A row that is wholly masked comes out uniform, and not as NaN.
    """
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim=-1)


def with_celu(layer: nn.Module, dropout: float) -> nn.Sequential:
    """Returns the layer followed by a CELU and dropout."""
    return nn.Sequential(layer, nn.CELU(CELU_ALPHA), nn.Dropout(dropout))


def with_relu(layer: nn.Module, dropout: float) -> nn.Sequential:
    """Returns the layer followed by a ReLU and dropout."""
    return nn.Sequential(layer, nn.ReLU(), nn.Dropout(dropout))


def kaiming_linear(in_features: int, out_features: int) -> nn.Linear:
    """Returns a linear layer with Kaiming-uniform weights and a zero bias."""
    layer = nn.Linear(in_features, out_features)
    nn.init.kaiming_uniform_(layer.weight, a=1)
    nn.init.zeros_(layer.bias)
    return layer
