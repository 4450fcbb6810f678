import struct

import cv2
import numpy as np
import pytest
from PIL import Image, features

from sgg_d2 import InputError
from sgg_d2.data.images import read_image, read_image_size
from sgg_d2.data.videos import read_frames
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


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize(("channels", "suffix"), [(1, "png"), (3, "png"), (3, "tif"), (3, "ppm")])
def test_a_cameras_bits_fill_the_range(tmp_path, bits, channels, suffix):
    ramp = np.linspace(0, 1, 48).reshape(4, 4, 3)[..., -channels:]
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), (ramp * (2**bits - 1)).astype(np.uint16))
    expected = np.broadcast_to(255 * ramp[..., ::-1], (4, 4, 3))
    np.testing.assert_allclose(read_image(path), expected, atol=1)


def test_a_dark_picture_of_8_bits_stays_dark_in_16(tmp_path):
    Image.fromarray(np.full((4, 4), 10 * 257, np.uint16)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").max() == 10


def test_avif_is_read_or_says_what_to_install(tmp_path):
    if features.check("avif"):
        assert read_image(write_image(tmp_path / "a.avif")).shape == (30, 40, 3)
        return
    (tmp_path / "a.avif").write_bytes(b"\0\0\0\x1cftypavif" + bytes(99))
    with pytest.raises(InputError, match=r"is AVIF.*pip install"):
        read_image(tmp_path / "a.avif")


def test_a_portrait_video_is_upright(tmp_path):
    path, pixels = tmp_path / "a.mp4", np.zeros((48, 96, 3), np.uint8)
    pixels[:, :48] = 255
    video = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 5, (96, 48))
    video.write(pixels)
    video.release()
    data = bytearray(path.read_bytes())
    matrix = data.index(b"tkhd") + 44  # A phone stores a quarter turn clockwise there.
    data[matrix : matrix + 20] = struct.pack(">5i", 0, 65536, 0, -65536, 0)
    path.write_bytes(data)
    ((_, rgb),) = read_frames(path, 1)
    assert (rgb.shape, rgb[:40].min() > 200, rgb[56:].max() < 50) == ((96, 48, 3), True, True)


def test_12_bits_with_transparency(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((2, 2, 4), [0, 2048, 4095, 4095], np.uint16))
    assert read_image(tmp_path / "a.png")[0, 0].tolist() == [255, 128, 0]
