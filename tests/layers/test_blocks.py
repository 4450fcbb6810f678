import pytest
import torch

from sgg_d2.layers.blocks import BatchNorm, RowDropout


def test_running_statistics_arrive_at_once_and_end_at_the_given_rate():
    norm = BatchNorm(1, momentum=0.001)
    norm(torch.tensor([[4.0], [6.0]]))
    assert (norm.running_mean.item(), norm.running_var.item()) == (5, 2)
    norm.num_batches_tracked.fill_(50_000)
    norm(torch.tensor([[1004.0], [1006.0]]))
    assert norm.running_mean.item() == pytest.approx(6)


def test_row_dropout_hides_whole_rows_and_only_in_training():
    torch.manual_seed(0)
    dropout, maps = RowDropout(0.25), torch.ones(2000, 2, 3)
    sums = dropout(maps).sum(dim=(1, 2))
    assert set(sums.tolist()) == {0, 6}
    assert (sums == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert torch.equal(dropout.eval()(maps), maps)
