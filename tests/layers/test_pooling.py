import pytest
import torch
from detectron2.layers import ROIAlign

from sgg_d2.layers.pooling import GatheringROIAlign


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 1, 2, 3])
@pytest.mark.parametrize("count", [0, 200])
def test_it_equals_torchvisions_inside_and_outside_the_map(aligned, ratio, count):
    torch.manual_seed(0)
    maps = torch.randn(2, 5, 12, 17)
    corners = torch.rand(count, 2) * 100 - 20
    sizes = torch.rand(count, 2) ** 3 * 90 * (torch.rand(count, 2) > 0.1)
    regions = torch.cat([torch.randint(2, (count, 1)), corners, corners + sizes], dim=1)
    settings = (3, 4), 0.25, ratio, aligned
    expected = ROIAlign(*settings)(maps, regions)
    pooled = GatheringROIAlign(*settings)(maps, regions)
    torch.testing.assert_close(pooled, expected, atol=2e-5, rtol=0)
