"""The pretended GPU refuses what CUDA does, and counts the waits that CUDA has."""

import pytest
import torch

from tests.pretended_gpu import pretended_gpu


def run(source):
    """Runs a line as if the package had it, and returns how often that waited."""
    with pretended_gpu() as device:
        names = {"__name__": "sgg_d2.example", "torch": torch, "host": torch.ones(3)}
        names |= {"x": torch.ones(3, device="cuda"), "rows": torch.arange(2, device="cuda")}
        exec(source, names)
        return device.waits.total()


@pytest.mark.parametrize(
    "source",
    [
        *("x + host", "torch.cat([x, host])", "host[rows]", "host.add_(x[0])", "x[1:].numpy()"),
        *("x.normal_(generator=torch.Generator())", "x.pin_memory()", "x[rows] = host[:2]"),
    ],
)
def test_it_refuses(source):
    with pytest.raises((RuntimeError, TypeError), match=r"GPU|CPU"):
        run(source)


@pytest.mark.parametrize(
    "source",
    [
        *("x.cpu()", "x.to('cpu', non_blocking=True)", "x.tolist()", "bool(x[0])", "x[rows[0]]"),
        *("host.cuda()", "host.to('cuda', non_blocking=True)", "host.pin_memory().to('cuda')"),
        *("x.new_tensor([1])", "torch.tensor([1], device='cuda')", "x.copy_(host)", "x[[0, 1]]"),
        *("torch.as_tensor(host, device='cuda')", "x[rows] = 0", "x[:] = host", "host[:] = x"),
        *("x[x > 0]", "x[x > 0] = x + 1", "x.nonzero()", "torch.where(x > 0)", "x.unique()"),
        *("x[:2].repeat_interleave(rows)", "torch.cuda.synchronize()"),
    ],
)
def test_it_waits(source):
    assert run(source) == 1


@pytest.mark.parametrize(
    "source",
    [
        *("host.pin_memory()[1:].to('cuda', non_blocking=True)", "x * host[0]", "x[rows]"),
        *("x[0] = 1", "x[x > 0] = 0", "x[rows] = x[:2] + 1", "torch.where(x > 0, x, 0)"),
        *("x.repeat_interleave(2)", "x.copy_(host.pin_memory(), non_blocking=True)"),
    ],
)
def test_it_does_not_wait(source):
    assert run(source) == 0
