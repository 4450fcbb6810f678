import pytest
import torch

from sgg_d2.modeling.backbones.timm import TimmBackbone


@pytest.mark.parametrize("name", ["dla46_c", "mobilenetv3_small_050"])
def test_stages_are_named_by_stride_wherever_timm_starts_counting(name):
    pixels = {"input_format": "RGB", "pixel_mean": [0.0] * 3, "pixel_std": [1.0] * 3}
    backbone = TimmBackbone(name, pretrained=False, out_features=["res2", "res5"], **pixels)
    maps = backbone.eval()(torch.zeros(1, 3, 64, 64))
    assert {key: 64 // level.shape[-1] for key, level in maps.items()} == {"res2": 4, "res5": 32}
