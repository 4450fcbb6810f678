"""Layers in 8-bit integers stay near float32, and are used only where they were asked for."""

import copy
import pickle

import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import nn

from sgg_d2 import SceneGraphPredictor, compat
from sgg_d2.cli import main
from sgg_d2.errors import InputError
from sgg_d2.layers import int8
from sgg_d2.layers.blocks import freeze
from sgg_d2.modeling.cache import DetectorCache
from sgg_d2.precision import has_int8, in_int8, inference_precision
from sgg_d2.structures import CallOptions
from tests.support import (
    DEMO_CONFIG,
    as_test_input,
    predict,
    random_input,
    scores_by_pair,
    tiny_config,
    tiny_model,
)

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not has_int8(CPU), reason="the processor lacks AVX2")


@pytest.fixture(autouse=True)
def _seeded_inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def rounded_by(layer, inputs):
    rounding = copy.deepcopy(layer).eval()
    freeze(rounding)
    with in_int8():
        return rounding(inputs)


def error(layer, inputs):
    exact = layer.eval()(inputs)
    return ((rounded_by(layer, inputs) - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("width", [7, 48, 256])
@pytest.mark.parametrize("draw", [torch.rand, torch.randn])
def test_a_linear_layer_is_rounded_and_near(width, draw):
    assert 1e-4 < error(nn.Linear(width, 40), draw(2, 9, width)) < 0.02


def test_one_huge_feature_leaves_steps_for_the_others():
    layer, rows = nn.Linear(256, 64), torch.randn(50, 256)
    layer.weight[:, 5], rows[:, 5] = 0, 100
    # A step of 100 / 127 would alone give an error of 0.23.
    assert error(layer, rows) < 0.15


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_products_do_not_overflow(sign):
    layer = nn.Conv2d(64, 8, 1, bias=False)
    layer.weight.fill_(sign)
    found = rounded_by(layer, torch.ones(1, 64, 16, 16))
    torch.testing.assert_close(found, torch.full_like(found, 64 * sign))


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_size": 1, "stride": 2},
        {"kernel_size": 3, "padding": 1, "groups": 4},
        {"kernel_size": 3, "padding": 2, "dilation": 2, "bias": False},
        {"kernel_size": (1, 3), "padding": (0, 1), "stride": (2, 1)},
    ],
)
@pytest.mark.parametrize("offset", [-5, 0, 5])
def test_a_convolution_is_rounded_and_near_at_its_padding_too(settings, offset):
    assert 1e-4 < error(nn.Conv2d(32, 16, **settings), torch.randn(2, 32, 17, 19) + offset) < 0.03


def test_a_frozen_norm_and_an_activation_are_applied():
    layer = Conv2d(16, 16, 3, bias=False, norm=FrozenBatchNorm2d(16), activation=torch.relu)
    for statistic in layer.norm.buffers():
        statistic.uniform_(0.5, 2)
    assert 1e-4 < error(layer, torch.randn(1, 16, 20, 20)) < 0.02


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(3, 8, 3), (1, 3, 20, 20)),
        (nn.Conv2d(16, 16, 3, groups=16), (1, 16, 20, 20)),
        (nn.Conv2d(16, 16, 3), (5, 16, 7, 7)),
        (nn.Conv2d(16, 16, 3, padding="same"), (1, 16, 20, 20)),
        (nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect"), (1, 16, 20, 20)),
    ],
)
def test_what_stays_in_floating_point(layer, shape):
    assert error(layer, torch.randn(shape)) == 0


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Linear(64, 8), (3, 64)), (nn.Conv2d(8, 8, 3), (3, 8, 16, 16))]
)
def test_batch_mates_change_nothing_and_odd_inputs_give_what_float32_does(layer, shape):
    inputs = torch.randn(shape)
    inputs[1], inputs[2] = 0, torch.inf
    together = rounded_by(layer, inputs)
    torch.testing.assert_close(together[:1], rounded_by(layer, inputs[:1]))
    torch.testing.assert_close(together[1:2], layer(inputs[1:2]))
    assert not together[2].isfinite().any()
    assert rounded_by(layer, inputs[:0]).shape == layer(inputs[:0]).shape


def scores_of(model, **other_inputs):
    inputs = as_test_input(model, random_input(6)) | other_inputs
    return torch.stack(list(scores_by_pair(predict(model, [inputs])[0]).values()))


@pytest.mark.parametrize(
    ("opts", "is_rounded"),
    [
        ((), False),
        (("TEST.FAST", True), True),
        (("TEST.PRECISION", "int8"), True),
        (("TEST.FAST", True, "TEST.PRECISION", "float32"), False),
    ],
)
def test_which_settings_round(opts, is_rounded):
    model = tiny_model("predcls", *opts)
    exact = scores_of(model, options=CallOptions(precision=torch.float32))
    assert torch.equal(exact, scores_of(tiny_model("predcls")))
    assert torch.equal(scores_of(model), exact) != is_rounded
    torch.testing.assert_close(scores_of(model).sort(0)[0], exact.sort(0)[0], atol=0.02, rtol=0)
    assert torch.equal(scores_of(pickle.loads(pickle.dumps(model))), scores_of(model))


def test_a_detectors_last_layers_are_not_rounded():
    layers = dict(tiny_model("sgdet").named_modules())
    kept = {x.rpartition(".")[2] for x in layers if not getattr(layers[x], "may_round", True)}
    assert kept == {"objectness_logits", "anchor_deltas", "cls_score", "bbox_pred"}


def test_the_built_in_models_detector_rounds_too(saved, photo):
    def candidates(**options):
        finder = SceneGraphPredictor.pretrained(
            saved("owlvit"), "cat,dog", **options
        ).load_detector()
        return finder.detector.candidates(photo, finder.classes)[0]

    exact, rounded = candidates(), candidates(fast=True)
    assert not torch.equal(rounded, exact)
    torch.testing.assert_close(rounded, exact, atol=0.03 * max(photo.shape), rtol=0)


def test_a_detector_of_your_own_is_still_told_a_floating_point_format():
    assert inference_precision(tiny_config("sgdet", "TEST.PRECISION", "int8")).is_floating_point


def test_the_cache_keeps_rounded_entries_apart(tmp_path):
    cache, image = DetectorCache(tmp_path, 1, {}, ""), torch.zeros(3)
    with in_int8():
        rounded = cache.entry_for(CPU, image)
    assert rounded != cache.entry_for(CPU, image)


def test_without_the_kernels_fast_does_without_and_int8_is_refused(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert not compat.has_int8_kernels()
    assert not tiny_model("predcls", "TEST.FAST", True).int8
    with pytest.raises(InputError, match="int8 needs an x86 processor"):
        tiny_model("predcls", "TEST.PRECISION", "int8")


def test_training_in_int8_is_refused(capsys):
    assert main(["train", "--config-file", str(DEMO_CONFIG), "--precision", "int8"]) != 0
    assert "int8 is for inference" in capsys.readouterr().err


def test_a_wide_convolution_does_not_lay_its_weights_out_in_each_call(capfd):
    layer, maps = torch.nn.Conv2d(1024, 1024, 1), torch.rand(1, 1024, 64, 64)
    with torch.no_grad():
        prepared = int8.prepare_convolution(layer, layer.weight, layer.bias)
        with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
            int8.convolve(layer, maps, *prepared)
    steps = capfd.readouterr().out
    assert ",convolution," in steps
    assert ",reorder,simple" not in steps
