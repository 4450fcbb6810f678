"""Beam search for many sentences at once."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sgg_d2.topic.modeling.decoder import Context, Decoder, select_rows
from sgg_d2.topic.text import BOUNDARY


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
