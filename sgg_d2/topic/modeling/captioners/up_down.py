"""Up-Down (Anderson et al., 2018): one LSTM decides where to look, and another what to say."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from sgg_d2.topic.modeling.captioners.base import CAPTIONER_REGISTRY, Captioner, lstm_settings
from sgg_d2.topic.modeling.decoder import Context, State
from sgg_d2.topic.modeling.layers import AdditiveAttention, Memory, with_celu


@CAPTIONER_REGISTRY.register()
class UpDown(Captioner):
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
        return *memory, self.attention.key(memory.vectors), memory.mean()

    def start(self, context: Context) -> State:
        return (context[0].new_zeros(len(context[0]), self.language_lstm.hidden_size),) * 4

    def step(self, context: Context, state: State, tokens: Tensor) -> tuple[Tensor, Tensor, State]:
        vectors, mask, keys, mean = context
        looking, saying = state[:2], state[2:]
        inputs = torch.cat([saying[0], mean, self.embedding(tokens)], dim=1)
        looking = self.attention_lstm(self.dropout(inputs), looking)
        seen, weights = self.attention(Memory(vectors, mask), keys, looking[0])
        saying = self.language_lstm(self.dropout(torch.cat([seen, looking[0]], dim=1)), saying)
        return saying[0], weights, (*looking, *saying)
