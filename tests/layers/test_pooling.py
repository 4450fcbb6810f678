import pytest
import torch
from detectron2.layers import ROIAlign

from sgg_d2.layers.pooling import GatheringROIAlign


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 1, 2, 3])
@pytest.mark.parametrize("count", [0, 200])
@pytest.mark.parametrize("num_images", [1, 2])
def test_it_equals_torchvisions_inside_and_outside_the_map(aligned, ratio, count, num_images):
    torch.manual_seed(0)
    maps = torch.randn(num_images, 5, 12, 17)
    corners = torch.rand(count, 2) * 100 - 20
    sizes = torch.rand(count, 2) ** 3 * 90 * (torch.rand(count, 2) > 0.1)
    regions = torch.cat([torch.randint(num_images, (count, 1)), corners, corners + sizes], dim=1)
    settings = (3, 4), 0.25, ratio, aligned
    expected = ROIAlign(*settings)(maps, regions)
    pooled = GatheringROIAlign(*settings)(maps, regions)
    torch.testing.assert_close(pooled, expected, atol=2e-5, rtol=0)
    if count:  # Only ours is channels-last.
        assert pooled.is_contiguous() == (ratio == 0 and num_images == 2)
