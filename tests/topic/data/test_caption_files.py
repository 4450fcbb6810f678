import json

import pytest

from sgg_d2 import InputError
from sgg_d2.topic.data.caption_files import CaptionFile

CAPTIONS = ["A dog, asleep.", "A café."]
COCO = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
    "annotations": [{"image_id": 7, "caption": text} for text in CAPTIONS],
}


def read(folder, name, text, images=("photos/a.jpg", "photos/b.jpg")):
    (folder / name).write_text(text, encoding="utf-8-sig")
    return CaptionFile(folder / name, [folder / image for image in images])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("coco.json", json.dumps(COCO)),
        ("by_name.JSON", json.dumps({"a.jpg": CAPTIONS, "b.jpg": " "})),
        ("list.json", json.dumps([{"Image": "D:\\x\\a.jpg", "caption": x} for x in CAPTIONS])),
        ("ours.jsonl", json.dumps({"file_name": "photos/a.jpg", "captions": CAPTIONS}) + "\n\n"),
        ("sheet.csv", "Mine\nFile name;Caption\na.jpg;A dog, asleep.\n;\na.jpg;A café.\nb.jpg\n"),
    ],
)
def test_every_form_gives_the_same_captions(tmp_path, name, text):
    captions = read(tmp_path, name, text)
    assert captions.of(tmp_path / "photos/a.jpg") == CAPTIONS
    assert captions.of(tmp_path / "photos/b.jpg") == []


def test_folders_tell_images_of_one_name_apart(tmp_path):
    images = ["x/a.jpg", "y/a.jpg"]
    captions = read(tmp_path, "c.json", '{"y/a.jpg": "a dog"}', images)
    assert [captions.of(tmp_path / image) for image in images] == [[], ["a dog"]]
    with pytest.raises(InputError, match=r"several images fit a\.jpg"):
        read(tmp_path, "c.json", '{"a.jpg": "a dog"}', images)


def test_an_image_does_not_get_the_captions_of_its_namesake(tmp_path):
    (tmp_path / "a.jpg").touch()
    captions = read(tmp_path, "c.json", '{"a.jpg": "a cat", "gone/a.jpg": "a dog"}', ["a.jpg"])
    assert captions.of(tmp_path / "a.jpg") == ["a cat"]


def test_a_frame_without_captions_has_those_of_its_video(tmp_path):
    text = "file,frame,caption\nv.mp4,,a dog\nv.mp4,30,a cat\n"
    captions = read(tmp_path, "c.csv", text, ["v.mp4"])
    assert [captions.of(tmp_path / "v.mp4", frame) for frame in (0, 30)] == [["a dog"], ["a cat"]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", '{"z.jpg": "a dog"}', "has no caption for any of the images"),
        ("c.json", '{"a.jpg": 3}', "entry 'a.jpg': a caption must be text"),
        ("c.json", '[{"image_id": 7, "caption": "a dog"}]', "has no 'file_name'"),
        ("c.json", json.dumps(COCO | {"images": []}), "has no 'images'"),
        ("c.jsonl", '{"file_name": "a.jpg", "capton": "a dog"}', "line 1: .* no 'captions'"),
        ("c.txt", "a.jpg a dog", "has no header"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)
