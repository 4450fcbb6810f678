import io
import os
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.api.base import as_rgb
from sgg_d2.data.images import read_image
from sgg_d2.topic import TopicPredictor
from tests.support import write_image
from tests.topic.api.test_pretrained_topics import BOXES, LABELS, save_tiny

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"
DATA = (STORED / "scene.png").read_bytes()


@pytest.fixture(scope="module")
def predictor():
    return SceneGraphPredictor.from_checkpoint(STORED / "model.pth")


def test_bytes_and_file_objects_give_the_graph_of_the_file(predictor):
    expected = replace(predictor(STORED / "scene.png"), file_name=None)
    just_written = io.BytesIO()
    just_written.write(DATA)
    with open(STORED / "scene.png", "rb") as file:
        images = [DATA, bytearray(DATA), memoryview(DATA), just_written, file]
        assert [predictor(image) for image in images] == [expected] * 5
        assert predictor.batch(images) == [expected] * 5
    assert expected.relations


def test_a_topic_predictor_takes_them_too(tmp_path):
    save_tiny("Siglip", tmp_path)
    topics = TopicPredictor.pretrained(image_text_model=tmp_path)
    expected = replace(topics(STORED / "scene.png", BOXES, LABELS), file_name=None)
    assert [topics(image, BOXES, LABELS) for image in (DATA, io.BytesIO(DATA))] == [expected] * 2


def test_a_file_that_cannot_seek(tmp_path):
    path = write_image(tmp_path / "a.png", 8, 8)
    reader, writer = os.pipe()
    os.write(writer, path.read_bytes())
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert (as_rgb(pipe, True) == read_image(path)).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize(("exif", "shape"), [(True, (40, 30, 3)), (False, (30, 40, 3))])
def test_bytes_are_turned_as_a_file_is(tmp_path, suffix, exif, shape):
    tags = Image.Exif()
    tags[0x0112] = 6
    path = write_image(tmp_path / f"a{suffix}", exif=tags)
    assert as_rgb(path.read_bytes(), exif).shape == shape
    assert (as_rgb(path.read_bytes(), exif) == read_image(path, exif)).all()


def test_a_cameras_ten_bits_are_scaled():
    data = cv2.imencode(".png", np.full((2, 2, 3), (0, 341, 1023), np.uint16))[1].tobytes()
    assert as_rgb(data, True)[0, 0].tolist() == [255, 85, 0]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (b"", "is not an image"),
        (os.fsencode(STORED / "scene.png"), "is not an image"),
        (DATA[:-200], "cannot be read: image file is truncated"),
        (b"P5 13000 13000 255 ", "has 169,000,000 pixels, and the limit is 160,000,000"),
        (io.StringIO("text"), 'open it with "rb"'),
        ([DATA, DATA], "`batch` and `predict_many`"),
    ],
    ids=["empty", "path", "cut", "huge", "text", "list"],
)
def test_what_is_no_image(predictor, image, message):
    with pytest.raises(InputError, match=message):
        predictor(image)


def test_many_images(predictor):
    for one in (DATA, io.BytesIO(DATA)):
        with pytest.raises(InputError, match="takes a list of images"):
            predictor.batch(one)
    with pytest.raises(InputError, match="image 1: the data: is not an image"):
        predictor.batch([DATA, b"text"])
