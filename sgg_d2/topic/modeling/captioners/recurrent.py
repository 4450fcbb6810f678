"""The two captioners that are made of LSTMs: Up-Down and the TriLSTM baseline."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.topic.modeling.decoder import (
    CAPTIONER_REGISTRY,
    Captioner,
    Context,
    State,
    lstm_settings,
)
from sgg_d2.topic.modeling.layers import (
    AdditiveAttention,
    Memory,
    kaiming_linear,
    masked_softmax,
    with_celu,
    with_relu,
)


@CAPTIONER_REGISTRY.register()
class UpDown(Captioner):
    """Up-Down (Anderson et al., 2018): one LSTM decides where to look, and another what to say.

    Args:
        num_tokens: the size of the vocabulary, with the boundary token.
        memory_dim: the width of the visual features.
        hidden_dim, attention_dim, word_dim: those of the LSTMs, the attention and the embedding.
        dropout: the rate on the inputs of the layers.
    """

    @configurable
    def __init__(
        self,
        *,
        num_tokens: int,
        memory_dim: int,
        hidden_dim: int,
        attention_dim: int,
        word_dim: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embedding = with_celu(nn.Embedding(num_tokens, word_dim), dropout)
        self.attention_lstm = nn.LSTMCell(hidden_dim + memory_dim + word_dim, hidden_dim)
        self.attention = AdditiveAttention(memory_dim, hidden_dim, attention_dim, dropout)
        self.language_lstm = nn.LSTMCell(memory_dim + hidden_dim, hidden_dim)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden_dim, num_tokens))

    @classmethod
    def from_config(cls, cfg: CfgNode, num_tokens: int) -> dict[str, Any]:
        return lstm_settings(cfg, num_tokens) | {
            "memory_dim": cfg.TOPIC.FEATURES.WIDTH,
            "attention_dim": cfg.TOPIC.LSTM.ATTENTION_DIM,
        }

    def set_context(self, memory: Memory) -> Context:
        """Returns the vectors, their mask, their attention keys and their mean."""
        return *memory, self.attention.key(memory.vectors), memory.mean()

    def start(self, context: Context) -> State:
        return (context[0].new_zeros(len(context[0]), self.language_lstm.hidden_size),) * 4

    def step(self, context: Context, state: State, tokens: Tensor) -> tuple[Tensor, Tensor, State]:
        vectors, mask, keys, mean = context
        top_down, language = state[:2], state[2:]
        inputs = torch.cat([language[0], mean, self.embedding(tokens)], dim=1)
        top_down = self.attention_lstm(self.dropout(inputs), top_down)
        attended, weights = self.attention(Memory(vectors, mask), keys, top_down[0])
        inputs = torch.cat([attended, top_down[0]], dim=1)
        language = self.language_lstm(self.dropout(inputs), language)
        return language[0], weights, (*top_down, *language)


@CAPTIONER_REGISTRY.register()
class TriLSTM(Captioner):
    """TriLSTM (Kim et al., 2019) has one LSTM each for a pair's subject, object and union.

    It writes only the sentences of pairs, and attends to nothing while it does.

    Args:
        num_tokens: the size of the vocabulary, with the boundary token.
        object_dim, union_dim: the widths of the visual features, which are not projected.
        hidden_dim, word_dim: those of the LSTMs and of the embedding.
        dropout: the rate on the inputs of the LSTMs and of the output layer.
    """

    reads_sets = False

    @configurable
    def __init__(
        self,
        *,
        num_tokens: int,
        object_dim: int,
        union_dim: int,
        hidden_dim: int,
        word_dim: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.hidden_dim = hidden_dim
        roles = [nn.Linear(object_dim, hidden_dim) for _ in ("query", "key", "value")]
        for role in roles:
            nn.init.orthogonal_(role.weight)
        self.roles = nn.ModuleList(roles)
        self.from_others = kaiming_linear(hidden_dim, object_dim)
        self.inputs = nn.ModuleList(
            with_relu(kaiming_linear(dim, hidden_dim), dropout)
            for dim in (object_dim, object_dim, union_dim)
        )
        self.embedding = with_celu(nn.Embedding(num_tokens, word_dim), dropout)
        self.lstms = nn.ModuleList(nn.LSTMCell(hidden_dim + word_dim, hidden_dim) for _ in range(3))
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(3 * hidden_dim, num_tokens))

    @classmethod
    def from_config(cls, cfg: CfgNode, num_tokens: int) -> dict[str, Any]:
        sizes = cfg.TOPIC.FEATURES
        return lstm_settings(cfg, num_tokens) | {
            "object_dim": sizes.OBJECT_DIM,
            "union_dim": sizes.UNION_DIM + sizes.GEOMETRY_DIM,
        }

    def encode(self, objects: Memory) -> Memory:
        """Adds to each object what it gathers from its image's objects by self-attention."""
        queries, keys, values = (role(objects.vectors).relu() for role in self.roles)
        weights = masked_softmax(queries @ keys.mT, objects.mask[:, None])
        return Memory(objects.vectors + self.from_others(weights @ values), objects.mask)

    def pair_context(
        self, objects: Memory, encoded: Memory, pairs: Tensor, unions: Tensor
    ) -> Context:
        streams = zip(self.inputs, (*encoded.ends(pairs), unions), strict=True)
        return tuple(layer(features) for layer, features in streams)

    def start(self, context: Context) -> State:
        """Returns zeros for the (S, 3, hidden_dim) outputs and cells of the three LSTMs."""
        return (context[0].new_zeros(len(context[0]), 3, self.hidden_dim),) * 2

    def step(self, context: Context, state: State, tokens: Tensor) -> tuple[Tensor, Tensor, State]:
        word = self.embedding(tokens)
        streams = [
            lstm(torch.cat([features, word], dim=1), (state[0][:, stream], state[1][:, stream]))
            for stream, (lstm, features) in enumerate(zip(self.lstms, context, strict=True))
        ]
        outputs, cells = (torch.stack(parts, dim=1) for parts in zip(*streams, strict=True))
        no_attention = word[:, :0]
        return outputs.flatten(1), no_attention, (outputs, cells)
