import pytest
import torch

from sgg_d2.modeling.predictors.trees import _TreeCell
from sgg_d2.precision import has_int8, in_int8, without_tensor_float
from tests.support import predict, random_input, tiny_model

CUDNN = torch.backends.cudnn


@pytest.mark.skipif(not hasattr(CUDNN, "conv"), reason="this torch has only allow_tf32")
def test_a_program_may_use_the_newer_switches_of_tensor_float(monkeypatch):
    monkeypatch.setattr(CUDNN.conv, "fp32_precision", "ieee")
    with without_tensor_float(torch.device("cpu")):
        assert CUDNN.rnn.fp32_precision == "tf32"
    with without_tensor_float(torch.device("cuda")):
        assert (CUDNN.conv.fp32_precision, CUDNN.rnn.fp32_precision) == ("ieee", "ieee")
    assert (CUDNN.conv.fp32_precision, CUDNN.rnn.fp32_precision) == ("ieee", "tf32")
    assert len(predict(tiny_model(), [{"image": random_input(2)["image"]}])[0]) == 6


@pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="this processor has no int8")
@torch.no_grad()
def test_a_trees_context_stays_float32_under_int8():
    cell, rows = _TreeCell(32, 8, 2).eval(), torch.linspace(-1, 1, 96).view(3, 32)
    exact = cell.project(rows)
    with in_int8():
        assert torch.equal(cell.project(rows), exact)
