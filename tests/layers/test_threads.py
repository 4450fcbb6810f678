"""Threads share one layer or model in evaluation."""

import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import torch

from sgg_d2.layers.blocks import PreparedLinear
from tests.support import HEAD, PREDICTORS, as_test_input, predict, random_input, tiny_model


@pytest.fixture
def threads():
    """Two threads that take turns as often as Python lets them."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(2) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_a_thread_that_is_overtaken_keeps_its_own_format(threads):
    rows, waiting = torch.ones(2, 4), [torch.float64]

    class Overtaken(PreparedLinear):
        def __setattr__(self, name, value):
            """Lets another thread run right after the first write to the shared state."""
            super().__setattr__(name, value)
            if name == "_prepared" and waiting:
                threads.submit(self.prepared_for, rows.to(waiting.pop())).result()

    layer = Overtaken(4, 3).eval()
    torch.testing.assert_close(layer.prepared_for(rows.bfloat16())[0], layer.weight.bfloat16())
    assert not waiting


@torch.no_grad()
def test_formats_that_take_turns_are_prepared_once_each():
    layer, rows = PreparedLinear(4, 3).eval(), torch.ones(2, 4)
    weight, _ = layer.prepared_for(rows.bfloat16())
    layer.prepared_for(rows.double())
    assert layer.prepared_for(rows.bfloat16())[0] is weight


def numbers(graph):
    relations = graph.relations
    return graph.pred_classes, graph.scores, relations.pairs, relations.predicate_scores


@pytest.mark.parametrize("predictor", [*PREDICTORS, "FREQ"])
def test_threads_get_the_graphs_that_they_would_alone(threads, predictor):
    opts = PREDICTORS.get(predictor, (HEAD + "PREDICTOR", predictor))
    # Enough channels and pairs for the spectral convolution, which starts unprepared.
    wide = HEAD + "UNION_CHANNELS", 64, HEAD + "PAIR_GEOMETRY", True
    shared = tiny_model("sgcls", *opts, *wide, HEAD + "LAYOUT_PRIOR.ENABLED", True).eval()
    alone = deepcopy(shared)
    inputs = [as_test_input(shared, random_input(n, seed=n)) for n in (9, 12, 3, 10, 0, 8)]
    expected = [numbers(predict(alone, [image])[0]) for image in inputs]
    found = list(threads.map(lambda image: numbers(predict(shared, [image])[0]), inputs))
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize("opts", PREDICTORS.values(), ids=PREDICTORS)
def test_a_prediction_writes_nothing_to_the_model_but_prepared_weights(opts):
    def attributes():
        return {
            (name, key): value
            for name, module in model.named_modules()
            for key, value in vars(module).items()
            if key != "_prepared"
        }

    model = tiny_model("sgdet", *opts).eval()
    weights, before = deepcopy(model.state_dict()), attributes()
    predict(model, [random_input(0)])
    assert [key for key, value in attributes().items() if value is not before[key]] == []
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
