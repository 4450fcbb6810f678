"""What all models that write sentences share: their steps, their loss and beam search."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.utils.registry import Registry
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.topic.modeling.layers import Memory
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


@dataclass(eq=False)
class Decoded:
    """The best hypothesis for each of S sentences.

    Attributes:
        tokens: (S, T) words, and then the boundary token unless the steps ran out.
        log_probabilities: (S, T) of each token up to the first boundary, and then zero.
        attention: (S, T, K) at the step that wrote each token.
    """

    tokens: Tensor
    log_probabilities: Tensor
    attention: Tensor


@torch.no_grad()
def beam_search(decoder: Decoder, context: Context, width: int, max_steps: int) -> Decoded:
    """A hypothesis scores its summed log-probabilities, and keeps its place once it has ended."""
    sentences = torch.arange(len(context[0]), device=context[0].device)
    first_rows = sentences * width
    context = select_rows(context, sentences.repeat_interleave(width))
    state = decoder.start(context)
    tokens = sentences.new_full((len(sentences) * width,), BOUNDARY)
    has_ended = torch.zeros_like(tokens, dtype=torch.bool)
    # All beams start alike, so only one of them may be continued.
    scores = torch.full((len(sentences), width), -torch.inf, device=tokens.device)
    scores[:, 0] = 0
    history = []
    for _ in range(max_steps):
        features, attention, state = decoder.step(context, state, tokens)
        choices = decoder.output(features).float().log_softmax(dim=1)
        choices.masked_fill_(has_ended[:, None], -torch.inf)
        choices[:, BOUNDARY].masked_fill_(has_ended, 0)
        totals = (scores.view(-1, 1) + choices).view(len(sentences), -1)
        scores, best = totals.topk(width, dim=1)
        parents = (first_rows[:, None] + best // choices.shape[1]).flatten()
        tokens = (best % choices.shape[1]).flatten()
        history.append((parents, tokens, choices[parents, tokens], attention[parents]))
        state, has_ended = select_rows(state, parents), tokens == BOUNDARY
        if has_ended[first_rows].all():  # Scores only fall, so no other can overtake these.
            break
    return _trace_back(history, first_rows)


def _trace_back(history: list[tuple[Tensor, Tensor, Tensor, Tensor]], rows: Tensor) -> Decoded:
    steps = []
    for parents, *values in reversed(history):
        steps.append([each[rows] for each in values])
        rows = parents[rows]
    return Decoded(*(torch.stack(column, dim=1) for column in zip(*reversed(steps), strict=True)))


CAPTIONER_REGISTRY = Registry("CAPTIONER")


class Captioner(Decoder):
    """Built as `cls(cfg, num_tokens)`. A pair is by default a set: subject, object and union."""

    # If False it gets features without their projection, writes no image captions, and cannot
    # carry an importance head.
    reads_sets = True

    def encode(self, objects: Memory) -> Memory:
        """Lets the objects of each image see each other."""
        return objects

    def set_context(self, memory: Memory) -> Context:
        """For a sentence about each set, such as the encoded objects of an image."""
        return tuple(memory)

    def pair_context(
        self, objects: Memory, encoded: Memory, pairs: Tensor, unions: Tensor
    ) -> Context:
        """For (P, 3) rows of image, subject and object, with their (P, D) union features."""
        return self.set_context(Memory.stack(*encoded.ends(pairs), unions))


def lstm_settings(cfg: CfgNode, num_tokens: int) -> dict[str, Any]:
    """The arguments that all recurrent decoders have."""
    return {
        "num_tokens": num_tokens,
        "hidden_dim": cfg.TOPIC.LSTM.HIDDEN_DIM,
        "word_dim": cfg.TOPIC.LSTM.WORD_DIM,
        "dropout": cfg.TOPIC.DROPOUT,
    }
