import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

from sgg_d2.batch.inputs import open_requests
from sgg_d2.batch.shards import Shard
from sgg_d2.cli import main
from tests.support import read_lines, write_image, write_lines

WEIGHTS = Path(__file__).parents[1] / "compatibility" / "version_1" / "model.pth"
OBJECTS = [{"label": "hat", "box": [2, 4, 12, 10]}, {"label": "table", "box": [20, 5, 36, 25]}]


def predict(output, *arguments):
    return main(["predict", *map(str, [*arguments, "--weights", WEIGHTS, "--output", output])])


def paths_by_shard(count, *arguments, **options):
    shards = (Shard(index, count) for index in range(count))
    return [
        [(x.path, x.frame) for x in open_requests(*arguments, **options, shard=x)] for x in shards
    ]


@pytest.fixture
def photos(tmp_path):
    names = ["a.png", "a/z.png", "a-b.png", "b.png", "c.png", "d/e/f.png", "g.png"]
    return [write_image(tmp_path / "in" / name, 40 + at) for at, name in enumerate(names)]


@pytest.mark.parametrize(("total", "sizes"), [(7, [3, 2, 2]), (2, [1, 1, 0]), (6, [2, 2, 2])])
def test_the_parts_are_successive_and_balanced(total, sizes):
    parts = [Shard(index, 3).positions(total) for index in range(3)]
    assert [len(part) for part in parts] == sizes
    assert [at for part in parts for at in part] == list(range(total))


@pytest.mark.parametrize(
    ("text", "message"),
    [("3/3", "count from 0/3 to 2/3"), ("1/0", "has no parts"), ("1-3", "is not I/N")],
)
def test_a_wrong_shard_is_explained(tmp_path, capsys, text, message):
    with pytest.raises(SystemExit):
        predict(tmp_path, "a.png", "--shard", text)
    assert message in capsys.readouterr().err


def test_three_shards_together_are_one_run_even_within_their_input(photos, tmp_path):
    folder = tmp_path / "in"
    assert predict(tmp_path / "whole", folder, "--no-pictures") == 0
    outputs = [folder / f"0_part_{index}" for index in range(3)]
    for index, output in enumerate(outputs):
        assert predict(output, folder, "--shard", f"{index}/3", "--gallery-size", 1) == 0
    parts = [(output / "graphs.jsonl").read_bytes() for output in outputs]
    assert b"".join(parts) == (tmp_path / "whole" / "graphs.jsonl").read_bytes()
    assert [part.count(b"\n") for part in parts] == [3, 2, 2]
    assert [os.listdir(x / "pictures") for x in outputs] == [["z.png"], ["b.png"], ["f.png"]]


def test_an_empty_shard_succeeds(photos, tmp_path):
    exports = ("--export", "csv", "--export", "custom-prediction")
    for more in ((), ("--resume",), ()):
        assert predict(tmp_path / "out", photos[0], "--shard", "1/2", *exports, *more) == 0
        assert (tmp_path / "out" / "graphs.jsonl").read_bytes() == b""


def test_a_shard_resumes_and_leaves_another_shards_folder_alone(photos, tmp_path, capsys):
    out, options = tmp_path / "out", (tmp_path / "in", "--no-pictures", "--shard")
    assert predict(out, *options, "0/3") == 0
    whole = (out / "graphs.jsonl").read_text()
    for more in ((), ("--resume",)):
        assert predict(out, *options, "1/3", *more) == 1
        assert "holds shard 0/3, which shard 1/3 would replace" in capsys.readouterr().err
    assert (out / "graphs.jsonl").read_text() == whole

    (out / "graphs.jsonl").write_text(whole.splitlines(keepends=True)[0])
    assert predict(out, *options, "0/3", "--resume") == 0
    assert (out / "graphs.jsonl").read_text() == whole
    photos[0].unlink()
    assert predict(out, *options, "0/3", "--resume") == 1
    assert "was begun with other files in the shard" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["folder", "list", "boxes", "folder with boxes"])
def test_a_shard_touches_only_its_own_images(photos, tmp_path, monkeypatch, kind):
    photos = sorted(photos)
    (tmp_path / "list.txt").write_text("\n".join(str(x.relative_to(tmp_path)) for x in photos))
    records = [{"file_name": str(photo), "objects": OBJECTS} for photo in photos]
    boxes = write_lines(tmp_path / "boxes.jsonl", records) if "boxes" in kind else None
    inputs = {"list": [tmp_path / "list.txt"], "boxes": []}.get(kind, [tmp_path / "in"])
    touched = set()

    def noting(function):
        return lambda path, *args, **more: touched.add(str(path)) or function(path, *args, **more)

    for name, function in {"os.stat": os.stat, "os.lstat": os.lstat, "builtins.open": open}.items():
        monkeypatch.setattr(name, noting(function))
    assert [x.path for x in open_requests(inputs, boxes, shard=Shard(1, 3))] == photos[3:5]
    assert not touched & set(map(str, photos[:3] + photos[5:]))


def test_a_videos_records_stay_in_one_shard(photos, tmp_path):
    clip = tmp_path / "clip.avi"
    video = cv2.VideoWriter(str(clip), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    for _ in range(3):
        video.write(np.zeros((48, 64, 3), np.uint8))
    video.release()
    pictures = [(clip, 2), (photos[0], None), (clip, 0), (photos[1], None), (clip, 1)]
    records = [{"file_name": str(x), "frame": frame, "objects": OBJECTS} for x, frame in pictures]
    boxes = write_lines(tmp_path / "boxes.jsonl", records)
    expected = [[(clip, 0), (clip, 1), (clip, 2)], [(photos[0], None)], [(photos[1], None)], []]
    assert paths_by_shard(4, [], boxes) == expected
    assert paths_by_shard(4, [clip, *photos[:2]], boxes) == expected


def test_coco_results_are_split_as_their_images_are(tmp_path):
    images = [write_image(tmp_path / "in" / f"{number:012d}.jpg") for number in range(4)]
    entries = [
        {"image_id": x, "category_id": 1, "bbox": [2, 4, 9, 6], "score": 1} for x in (3, 0, 3)
    ]
    (tmp_path / "results.json").write_text(json.dumps(entries))
    shards = [
        open_requests([tmp_path / "in"], tmp_path / "results.json", shard=Shard(x, 2))
        for x in (0, 1)
    ]
    found = [(x.path, len(x.given.objects)) for shard in shards for x in shard]
    assert found == list(zip(images, [1, 0, 0, 2], strict=True))


class TestPictures:
    def test_only_the_gallery_is_drawn_and_as_in_a_whole_run(self, photos, tmp_path):
        photos[1].write_text("no image")  # It comes first, so the gallery reaches further.
        outputs = {x: tmp_path / x for x in ("all", "gallery", "none")}
        for choice, output in outputs.items():
            assert (
                predict(output, *sorted(photos)[:4], "--gallery-size", 2, "--pictures", choice) == 1
            )
        assert sorted(os.listdir(outputs["gallery"] / "pictures")) == ["a-b.png", "a.png"]
        for name in ("graphs.jsonl", "gallery.html", "pictures/a-b.png"):
            assert (outputs["gallery"] / name).read_bytes() == (outputs["all"] / name).read_bytes()
        assert not {"pictures", "gallery.html"} & set(os.listdir(outputs["none"]))

    def test_a_model_without_pixels_decodes_only_the_gallery(
        self, photos, tmp_path, monkeypatch, capsys
    ):
        from sgg_d2.batch import inputs

        files = [tmp_path / "absent.png", *photos[:3]]
        records = [{"file_name": str(file), "objects": OBJECTS} for file in files]
        options = ["--boxes", write_lines(tmp_path / "b.jsonl", records), "--gallery-size", 2]

        def graphs(choice):
            arguments = [*options, "--pictures", choice, "--output", tmp_path / choice]
            main(["predict", *map(str, arguments)])
            return read_lines(tmp_path / choice / "graphs.jsonl")

        expected, decoded, read = graphs("all"), [], inputs.read_image
        monkeypatch.setattr(inputs, "read_image", lambda *x: decoded.append(x[0]) or read(*x))
        assert graphs("gallery")[1:] == expected
        assert decoded == files[:2]
        assert "The gallery lacks what cannot be read" in capsys.readouterr().err
        assert os.listdir(tmp_path / "gallery" / "pictures") == ["a.png"]
