"""Multi-head attention, for Transformer and REACT++."""

from collections.abc import Iterator
from operator import attrgetter

from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F


class Attention(nn.Module):
    """Lets rows look at tokens. Unlike in torch's, keys and values may have any width.

    Args:
        dim: the width of the rows, of the tokens and of the result.
        num_heads: the number of heads, of which each owns consecutive entries.
        key_dim, value_dim: the widths of the keys and of the values, of all heads together.
        dropout: the rate at which attention weights are dropped in training.
        bias: whether the four linear layers have one.
    """

    def __init__(
        self, dim: int, num_heads: int, key_dim: int, value_dim: int, dropout: float, bias: bool
    ) -> None:
        super().__init__()
        self.num_heads, self.dropout = num_heads, dropout
        self.query = nn.Linear(dim, key_dim, bias)
        self.key = nn.Linear(dim, key_dim, bias)
        self.value = nn.Linear(dim, value_dim, bias)
        self.output = nn.Linear(value_dim, dim, bias)

    def forward(self, rows: Tensor, tokens: Tensor, is_visible: Tensor | None = None) -> Tensor:
        """Returns (N, dim) for (N, dim) rows, (T, dim) tokens and an optional (N, T) mask."""
        projected = self.query(rows), self.key(tokens), self.value(tokens)
        query, key, value = (
            x.unflatten(1, (self.num_heads, -1)).transpose(0, 1) for x in projected
        )
        dropout = self.dropout if self.training else 0.0
        seen = F.scaled_dot_product_attention(query, key, value, is_visible, dropout)
        return self.output(seen.transpose(0, 1).flatten(1))


def indivisible_widths(cfg: CfgNode, *keys: str) -> Iterator[str]:
    """Yields a message for each width of MODEL.RELATION_HEAD that the heads cannot share evenly."""
    head = cfg.MODEL.RELATION_HEAD
    for key in keys:
        if (width := attrgetter(key)(head)) % head.ATTENTION_HEADS:
            yield (
                f"{head.PREDICTOR} shares MODEL.RELATION_HEAD.{key} {width} among its heads, so "
                f"that must be a multiple of MODEL.RELATION_HEAD.ATTENTION_HEADS, now "
                f"{head.ATTENTION_HEADS}"
            )
