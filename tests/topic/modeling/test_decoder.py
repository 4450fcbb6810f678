from itertools import product

import pytest
import torch
from torch import nn

from sgg_d2.topic.modeling.decoder import Decoder, beam_search, select_rows
from sgg_d2.topic.modeling.layers import Memory
from tests.topic.support import CAPTIONERS, tiny_model


def captioner_and_context(name):
    """Six pairs of two images, and a captioner whose sentences differ in words and in length."""
    captioner = tiny_model("captioner", *CAPTIONERS[name]).head.captioner.eval()
    captioner.requires_grad_(False)
    captioner.output[-1].weight.mul_(8)
    objects = Memory.from_rows(4 * torch.randn(7, 96 if name == "TriLSTM" else 64), [3, 4])
    pairs = torch.tensor([[0, 0, 1], [0, 1, 0], [0, 2, 1], [1, 3, 0], [1, 1, 2], [1, 2, 3]])
    unions = 4 * torch.randn(6, objects.vectors.shape[2])
    return captioner, captioner.pair_context(objects, captioner.encode(objects), pairs, unions)


def forced(captioner, context, row, tokens):
    """The log-probabilities of all tokens, and the attention, at each step of a known sentence."""
    row_context = select_rows(context, torch.tensor([row]))
    features, attention = captioner.read(row_context, torch.tensor([[0, *tokens]]))
    return captioner.output(features[0]).log_softmax(dim=1), attention[0]


def up_to_the_end(tokens):
    return tokens[: tokens.index(0) + 1] if 0 in tokens else tokens


@pytest.mark.parametrize("name", CAPTIONERS)
def test_a_beam_of_width_one_is_greedy_decoding(name):
    captioner, context = captioner_and_context(name)
    found = [up_to_the_end(x) for x in beam_search(captioner, context, 1, 7).tokens.tolist()]
    for row, tokens in enumerate(found):
        greedy = []
        while len(greedy) < 7 and 0 not in greedy:
            greedy.append(int(forced(captioner, context, row, greedy)[0][-1].argmax()))
        assert tokens == greedy
    assert len(set(map(tuple, found))) > 1


@pytest.mark.parametrize("name", CAPTIONERS)
def test_probabilities_and_attention_follow_the_hypothesis_that_wins(name):
    captioner, context = captioner_and_context(name)
    decoded = beam_search(captioner, context, 3, 7)
    for row, tokens in enumerate(map(up_to_the_end, decoded.tokens.tolist())):
        choices, attention = forced(captioner, context, row, tokens[:-1])
        count, close = len(tokens), {"atol": 1e-4, "rtol": 0}
        expected = choices[range(count), tokens]
        torch.testing.assert_close(decoded.log_probabilities[row, :count], expected, **close)
        torch.testing.assert_close(decoded.attention[row, :count], attention, **close)
        assert not decoded.log_probabilities[row, count:].any()


class MarkovChain(Decoder):
    """Its context is (S, V, V) logits of each token after each token."""

    def __init__(self):
        super().__init__()
        self.output = nn.Identity()

    def start(self, context):
        return ()

    def step(self, context, state, tokens):
        logits = context[0][range(len(tokens)), tokens]
        return logits, logits[:, :0], state


def test_a_wide_beam_finds_the_likeliest_sentence_without_regard_to_length():
    tables = (2 * torch.randn(40, 3, 3, generator=torch.Generator().manual_seed(0))).log_softmax(2)
    sentences = {tuple(up_to_the_end(list(ids))) for ids in product(range(3), repeat=4)}
    best = [
        list(max(sentences, key=lambda x: table[[0, *x[:-1]], list(x)].sum())) for table in tables
    ]
    wide, narrow = (
        [up_to_the_end(x) for x in beam_search(MarkovChain(), (tables,), width, 4).tokens.tolist()]
        for width in (len(sentences), 1)
    )
    assert wide == best
    assert narrow != best
