"""What all models that write sentences share: their steps, and the loss of teacher forcing."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.topic.text import BOUNDARY

IGNORED = -1

# Each has a row for each sentence. The context stays as it is, and the state changes at each step.
Context = tuple[Tensor, ...]
State = tuple[Tensor, ...]


class Decoder(nn.Module, ABC):
    """Writes S sentences over V tokens, and attends to K vectors while it does."""

    output: nn.Module  # From features to logits.

    @abstractmethod
    def start(self, context: Context) -> State:
        """The state before the first token."""

    @abstractmethod
    def step(self, context: Context, state: State, tokens: Tensor) -> tuple[Tensor, Tensor, State]:
        """Reads (S,) tokens. Returns (S, D) features, (S, K) attention and the next state."""

    def read(self, context: Context, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """All steps for (S, T) known tokens: (S, T, D) features and (S, T, K) attention."""
        state, features, attention = self.start(context), [], []
        for column in tokens.unbind(dim=1):
            step_features, step_attention, state = self.step(context, state, column)
            features.append(step_features)
            attention.append(step_attention)
        return torch.stack(features, dim=1), torch.stack(attention, dim=1)

    def loss(self, context: Context, words: Tensor, per_token: bool = False) -> Tensor:
        """The cross-entropy of (S, L) padded sentences.

        As published, the divisor counts the padding up to the longest of them, unless `per_token`.
        """
        inputs, targets = teacher_forcing(words)
        features, _ = self.read(context, inputs)
        is_real = targets != IGNORED
        mean = F.cross_entropy(self.output(features[is_real]).float(), targets[is_real])
        return mean if per_token else mean * is_real.float().mean()


def teacher_forcing(words: Tensor) -> tuple[Tensor, Tensor]:
    """(S, L) padded sentences to (S, T) inputs and targets, one longer than the longest."""
    lengths = (words != BOUNDARY).sum(dim=1, keepdim=True)
    words = words[:, : int(lengths.max())]
    inputs, targets = (F.pad(words, side, value=BOUNDARY) for side in ((1, 0), (0, 1)))
    steps = torch.arange(targets.shape[1], device=words.device)
    return inputs, targets.masked_fill(steps > lengths, IGNORED)


def select_rows(tensors: tuple[Tensor, ...], rows: Tensor) -> tuple[Tensor, ...]:
    """Of a context or a state."""
    return tuple(each.index_select(0, rows) for each in tensors)
