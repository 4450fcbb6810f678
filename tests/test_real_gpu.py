"""What only a real GPU can show. The parity tests also run on one, if there is one."""

import pytest
import torch
from torch.nn import functional as F

from sgg_d2.benchmark.timing import peak_gib
from sgg_d2.precision import without_tensor_float
from sgg_d2.structures.instances import download, upload

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CUDA = torch.device("cuda")


def test_float32_convolutions_keep_all_their_bits():
    torch.manual_seed(0)
    maps, weight = torch.randn(1, 256, 32, 32), torch.randn(256, 256, 3, 3)
    expected = F.conv2d(maps.double(), weight.double())
    with without_tensor_float(CUDA):
        found = F.conv2d(maps.cuda(), weight.cuda()).cpu()
    # TF32 has ten bits of mantissa, and so errors above 1e-4.
    assert (found - expected).norm() < 3e-5 * expected.norm()


def test_uploads_behind_queued_work_neither_wait_nor_overwrite_each_other():
    busy = torch.randn(8192, 8192, device=CUDA)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(10):
            busy = (busy @ busy).tanh()
        there = [upload(torch.full([100_000], number), CUDA) for number in range(50)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [x.unique().tolist() for x in download(there)] == [[number] for number in range(50)]


def test_the_benchmark_reports_the_gpus_memory():
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved() / 2**30
    torch.empty(2**30, dtype=torch.uint8, device=CUDA)
    assert peak_gib() == pytest.approx(before + 1, abs=0.1)
