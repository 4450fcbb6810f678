"""The base classes of the models that write sentences, with their loss and beam search.

In shapes, S is the number of sentences, T of steps, K of attended vectors and P of pairs.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torch.nn import functional as F

from sgg_d2.registry import Registry
from sgg_d2.topic.modeling.layers import Memory
from sgg_d2.topic.text import BOUNDARY

IGNORED = -1  # A target that is padding.

Context = tuple[Tensor, ...]
State = tuple[Tensor, ...]


class Decoder(nn.Module, ABC):
    """A language model that writes S sentences word by word while it attends to K vectors.

    A subclass implements `start` and `step`. The context holds what the sentences are about and
    stays the same, and the state changes at every step. Both are tuples of tensors with S rows.

    Attributes:
        output: the layer that maps the features of a step to logits over the tokens.
    """

    output: nn.Module

    @abstractmethod
    def start(self, context: Context) -> State:
        """Returns the state before the first token."""

    @abstractmethod
    def step(self, context: Context, state: State, tokens: Tensor) -> tuple[Tensor, Tensor, State]:
        """Reads one token of every sentence.

        Args:
            context: what the sentences are about.
            state: the result of `start` or of the previous step.
            tokens: (S,) the previous word ids.

        Returns:
            The (S, D) features for `output`, the (S, K) attention weights, and the next state.
        """

    def read(self, context: Context, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Runs all steps on (S, T) known tokens.

        Returns:
            The (S, T, D) features and the (S, T, K) attention weights.
        """
        state, features, attention = self.start(context), [], []
        for column in tokens.unbind(dim=1):
            step_features, step_attention, state = self.step(context, state, column)
            features.append(step_features)
            attention.append(step_attention)
        return torch.stack(features, dim=1), torch.stack(attention, dim=1)

    def loss(self, context: Context, words: Tensor, per_token: bool = False) -> Tensor:
        """Returns the cross-entropy of the sentences under teacher forcing.

        Args:
            context: what the sentences are about.
            words: (S, L) word ids, padded with `BOUNDARY`.
            per_token: divide by the number of real tokens. By default, as published, the divisor
                also counts the padding up to the longest sentence.
        """
        inputs, targets = teacher_forcing(words)
        features, _ = self.read(context, inputs)
        is_real = targets != IGNORED
        mean = F.cross_entropy(self.output(features[is_real]).float(), targets[is_real])
        return mean if per_token else mean * is_real.float().mean()


def teacher_forcing(words: Tensor) -> tuple[Tensor, Tensor]:
    """Turns (S, L) padded sentences into the inputs and targets of a decoder.

    Returns:
        Two (S, T) tensors, where T is one more than the longest sentence. The inputs begin with
        `BOUNDARY`. The targets end with it, and are padded with `IGNORED`.
    """
    lengths = (words != BOUNDARY).sum(dim=1, keepdim=True)
    words = words[:, : int(lengths.max())]
    inputs, targets = (F.pad(words, side, value=BOUNDARY) for side in ((1, 0), (0, 1)))
    steps = torch.arange(targets.shape[1], device=words.device)
    return inputs, targets.masked_fill(steps > lengths, IGNORED)


def select_rows(tensors: tuple[Tensor, ...], rows: Tensor) -> tuple[Tensor, ...]:
    """Returns the given rows of every tensor of a context or a state."""
    return tuple(tensor.index_select(0, rows) for tensor in tensors)


@dataclass(eq=False)
class Decoded:
    """The best hypothesis of a beam search for each of S sentences.

    Attributes:
        tokens: (S, T) the word ids, followed by `BOUNDARY` unless the steps ran out.
        log_probabilities: (S, T) those of the tokens up to the first boundary, and then zero.
        attention: (S, T, K) the attention weights at the step that wrote each token.
    """

    tokens: Tensor
    log_probabilities: Tensor
    attention: Tensor


@torch.no_grad()
def beam_search(decoder: Decoder, context: Context, width: int, max_steps: int) -> Decoded:
    """Finds the most likely sentence for every row of the context.

    A hypothesis is scored by the sum of its log-probabilities, without a length penalty. One that
    has ended keeps its place in the beam.

    Args:
        decoder: the language model.
        context: what the S sentences are about.
        width: how many hypotheses are kept for each sentence.
        max_steps: the most tokens to write, including the one that ends a sentence.
    """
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
    """Follows the parents back from the given rows of the last step, and collects their tokens."""
    steps = []
    for parents, *values in reversed(history):
        steps.append([value[rows] for value in values])
        rows = parents[rows]
    return Decoded(*(torch.stack(column, dim=1) for column in zip(*reversed(steps), strict=True)))


CAPTIONER_REGISTRY = Registry("CAPTIONER")


class Captioner(Decoder):
    """A decoder that writes about a whole image, or about one pair in it, with the same weights.

    A subclass is registered in `CAPTIONER_REGISTRY` and built as `cls(cfg, num_tokens)`. By default
    a pair is described as a set of three vectors: its subject, its object and their union.

    Attributes:
        reads_sets: whether it can describe any set of vectors. If False, it gets the visual
            features without their projection, writes no image captions, and cannot carry an
            importance head.
    """

    reads_sets = True

    def encode(self, objects: Memory) -> Memory:
        """Returns the objects' features after those of one image have exchanged information."""
        return objects

    def set_context(self, memory: Memory) -> Context:
        """Returns the context for one sentence about each set, such as an image's objects."""
        return tuple(memory)

    def pair_context(
        self, objects: Memory, encoded: Memory, pairs: Tensor, unions: Tensor
    ) -> Context:
        """Returns the context for one sentence about each of P pairs.

        Args:
            objects: the features of every image's objects.
            encoded: what `encode` made of those.
            pairs: (P, 3) the indices of the image, the subject and the object.
            unions: (P, D) the features of the pairs' union boxes.
        """
        return self.set_context(Memory.stack(*encoded.ends(pairs), unions))


def lstm_settings(cfg: CfgNode, num_tokens: int) -> dict[str, Any]:
    """Returns the constructor arguments that all recurrent decoders share."""
    return {
        "num_tokens": num_tokens,
        "hidden_dim": cfg.TOPIC.LSTM.HIDDEN_DIM,
        "word_dim": cfg.TOPIC.LSTM.WORD_DIM,
        "dropout": cfg.TOPIC.DROPOUT,
    }
