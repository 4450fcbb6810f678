import numpy as np
import pytest
from PIL import Image

from sgg_d2.data.images import read_image, read_image_size
from tests.support import write_image


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_both_frames_of_a_turned_image(tmp_path, suffix, orientation):
    stored = read_image(write_image(tmp_path / "plain.png"))
    tags = Image.Exif()
    tags[0x0112] = orientation
    path = write_image(tmp_path / f"turned.{suffix}", exif=tags)
    mirrored, swapped = stored[:, ::-1], stored.swapaxes(0, 1)
    upright = [stored, mirrored, mirrored[::-1], stored[::-1]]
    upright += [swapped, swapped[:, ::-1], swapped[::-1, ::-1], swapped[::-1]]
    for exif, expected in ((True, upright[orientation - 1]), (False, stored)):
        np.testing.assert_array_equal(read_image(path, exif), expected)
        assert read_image_size(path, exif) == expected.shape[1::-1]
