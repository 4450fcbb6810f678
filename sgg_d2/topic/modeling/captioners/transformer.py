"""The Transformer (Vaswani et al., 2017) as a captioner, with normalisation before each layer."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.errors import InputError
from sgg_d2.topic.modeling.decoder import CAPTIONER_REGISTRY, Captioner, Context, State
from sgg_d2.topic.modeling.layers import Memory, with_relu


@CAPTIONER_REGISTRY.register()
class Transformer(Captioner):
    """Encodes an image's objects with self-attention, and decodes sentences from them.

    The attention that it reports is that of its last decoder layer, averaged over the heads.

    Args:
        num_tokens: the size of the vocabulary, with the boundary token.
        width: that of the visual features, and of all layers.
        num_layers: how many the encoder and the decoder each have.
        num_heads, feedforward_dim, dropout: as for `nn.TransformerEncoderLayer`.
        encodes_each_pair: encode a pair's subject, object and union by themselves, as the code of
            Wang et al. does, and not the objects of the whole image.
    """

    @configurable
    def __init__(
        self,
        *,
        num_tokens: int,
        width: int,
        num_layers: int,
        num_heads: int,
        feedforward_dim: int,
        dropout: float,
        encodes_each_pair: bool = False,
    ) -> None:
        super().__init__()
        if width % num_heads:
            raise InputError(f"a Transformer of width {width} cannot have {num_heads} heads")
        self.width, self.encodes_each_pair = width, encodes_each_pair
        sizes = width, num_heads, feedforward_dim, dropout
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(*sizes, batch_first=True, norm_first=True),
            num_layers,
            nn.LayerNorm(width),
            enable_nested_tensor=False,
        )
        self.embedding = nn.Embedding(num_tokens, width)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(_DecoderLayer(*sizes) for _ in range(num_layers))
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, num_tokens))
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)

    @classmethod
    def from_config(cls, cfg: CfgNode, num_tokens: int) -> dict[str, Any]:
        settings = cfg.TOPIC.TRANSFORMER
        return {
            "num_tokens": num_tokens,
            "width": cfg.TOPIC.FEATURES.WIDTH,
            "num_layers": settings.NUM_LAYERS,
            "num_heads": settings.NUM_HEADS,
            "feedforward_dim": settings.FEEDFORWARD_DIM,
            "dropout": settings.DROPOUT,
            "encodes_each_pair": settings.ENCODE_EACH_PAIR,
        }

    def encode(self, objects: Memory) -> Memory:
        vectors = self.encoder(objects.vectors, src_key_padding_mask=~objects.mask)
        return Memory(vectors, objects.mask)

    def pair_context(
        self, objects: Memory, encoded: Memory, pairs: Tensor, unions: Tensor
    ) -> Context:
        if self.encodes_each_pair:
            return self.set_context(self.encode(Memory.stack(*objects.ends(pairs), unions)))
        return super().pair_context(objects, encoded, pairs, unions)

    def start(self, context: Context) -> State:
        """Returns an empty cache for each layer, which grows to (S, steps so far, width)."""
        return (context[0][:, :0],) * len(self.layers)

    def step(self, context: Context, state: State, tokens: Tensor) -> tuple[Tensor, Tensor, State]:
        features, attention, state = self._continue(context, state, tokens[:, None])
        return features[:, 0], attention[:, 0], state

    def read(self, context: Context, tokens: Tensor) -> tuple[Tensor, Tensor]:
        return self._continue(context, self.start(context), tokens)[:2]

    def _continue(
        self, context: Context, state: State, tokens: Tensor
    ) -> tuple[Tensor, Tensor, State]:
        """Reads (S, T) more tokens after those that `state` has cached."""
        num_earlier = state[0].shape[1]
        steps = torch.arange(num_earlier + tokens.shape[1], device=tokens.device)
        is_later = steps > steps[num_earlier:, None]
        words = self.embedding(tokens) * math.sqrt(self.width)
        features = self.dropout(words + sinusoids(steps[num_earlier:], self.width).to(words))
        next_state = []
        for layer, earlier in zip(self.layers, state, strict=True):
            features, attention, so_far = layer(features, earlier, is_later, Memory(*context))
            next_state.append(so_far)
        return features, attention, tuple(next_state)


class _DecoderLayer(nn.Module):
    """A decoder layer that, unlike PyTorch's, caches earlier steps and returns its attention."""

    def __init__(self, width: int, num_heads: int, feedforward_dim: int, dropout: float) -> None:
        super().__init__()
        self.word_norm, self.memory_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.word_attention, self.memory_attention = (
            nn.MultiheadAttention(width, num_heads, dropout, batch_first=True) for _ in range(2)
        )
        self.feedforward = nn.Sequential(
            nn.LayerNorm(width),
            with_relu(nn.Linear(width, feedforward_dim), dropout),
            nn.Linear(feedforward_dim, width),
        )
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, features: Tensor, earlier: Tensor, is_later: Tensor, memory: Memory
    ) -> tuple[Tensor, Tensor, Tensor]:
        queries = self.word_norm(features)
        so_far = torch.cat([earlier, queries], dim=1)
        from_words, _ = self.word_attention(queries, so_far, so_far, attn_mask=is_later)
        features = features + self.dropout(from_words)
        from_memory, attention = self.memory_attention(
            self.memory_norm(features), memory.vectors, memory.vectors, ~memory.mask
        )
        features = features + self.dropout(from_memory)
        return features + self.dropout(self.feedforward(features)), attention, so_far


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Returns the (T, width) encodings of (T,) positions.

    Sines and cosines alternate, with wavelengths from 2 pi to 20,000 pi.
    """
    angles = positions[:, None] / 10_000 ** (torch.arange(0, width, 2).to(positions) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)[:, :width]
