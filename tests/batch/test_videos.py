import csv
import json
import os
import signal
import time
from contextlib import closing

import cv2
import numpy as np
import pytest
from PIL import ImageColor

from sgg_d2 import SceneGraphPredictor
from sgg_d2.cli import main
from sgg_d2.data.camera import Camera
from sgg_d2.data.videos import read_frame_rate, read_frames
from sgg_d2.visualization.content import PALETTE
from tests.api.videos import SCENE, write_video
from tests.support import read_lines, write_lines

WEIGHTS = SCENE.with_name("model.pth")
FEW_OBJECTS = ["TEST.DETECTIONS_PER_IMAGE", 5]
DETECTING = ["--weights", WEIGHTS, "--top-k", 4, "--opts", *FEW_OBJECTS]
EVERY_FRAME = ["--every-nth-frame", 1]


@pytest.fixture
def predict(tmp_path):
    def run(*arguments, status=0):
        options = [*arguments, "--no-pictures", "--output", tmp_path / "out"]
        assert main(["predict", *map(str, options)]) == status
        file = tmp_path / "out" / "graphs.jsonl"
        return read_lines(file) if file.exists() else None

    return run


@pytest.fixture
def runs(monkeypatch):
    """Counts the pictures that pass through a model."""
    seen, run = [], SceneGraphPredictor.run
    monkeypatch.setattr(SceneGraphPredictor, "run", lambda *x: seen.append(1) or run(*x))
    return seen


def write_boxes(tmp_path, length=6, **keys_of_cup):
    """A cup stands on a table, and is gone from frame 4. The boxes change their order."""
    records = []
    for frame in range(length):
        table = {"label": "table", "box": [10, 50 + frame % 2, 90, 90]}
        cup = {"label": "cup", "box": [40 + frame, 30, 60 + frame, 52], **keys_of_cup}
        objects = [table, cup][: 2 - (frame >= 4)][:: (-1) ** frame]
        records.append({"file_name": "clip.avi", "frame": frame, "objects": objects})
    return write_lines(tmp_path / "boxes.jsonl", records)


def without_tracking(record):
    objects = [{key: x[key] for key in x if key != "id"} for x in record["objects"]]
    return {key: record[key] for key in record if key != "events"} | {"objects": objects}


def keep_lines(tmp_path, count):
    """Leaves graphs.jsonl as an interruption would."""
    file = tmp_path / "out" / "graphs.jsonl"
    write_lines(file, read_lines(file)[:count])


def test_each_video_gives_the_graphs_of_a_stream_of_its_own(predict, tmp_path):
    videos = [write_video(tmp_path / name, 3) for name in ("a.avi", "b.avi")]
    predictor = SceneGraphPredictor.from_checkpoint(WEIGHTS, FEW_OBJECTS)
    expected = [x.to_dict() for video in videos for x in predictor.stream(video, top_k=4)]
    *frames, image = predict(*videos, SCENE, *EVERY_FRAME, *DETECTING)
    assert frames == expected
    assert image == without_tracking(image)


def test_by_default_only_ids_and_events_are_added(predict, tmp_path):
    video = write_video(tmp_path / "clip.avi", 31)
    followed = predict(video, *DETECTING)
    assert [x["frame"] for x in followed] == [0, 30]
    assert list(map(without_tracking, followed)) == predict(video, "--no-tracking", *DETECTING)
    assert len(followed[0]["events"]) == 4


@pytest.mark.parametrize(
    ("keys", "ids"),
    [({}, [1, 2]), ({"track_id": 7}, ["new-1", 7]), ({"id": "c", "track_id": 7}, ["new-1", "c"])],
)
def test_ids_are_given_or_matched(predict, tmp_path, keys, ids):
    records = predict("--boxes", write_boxes(tmp_path, 2, **keys))
    assert [[x["id"] for x in record["objects"]] for record in records] == [ids, ids[::-1]]
    assert keys.items() <= records[0]["objects"][1].items()


@pytest.mark.parametrize(
    ("keys", "keys_of_objects", "message"),
    [
        ({}, {"track_id": 5}, "line 2: 2 objects have the id 5"),
        ({"events": ["goal"]}, {}, "line 2: has 'events' of its own"),
    ],
)
def test_a_video_that_cannot_be_followed_keeps_its_keys(
    predict, tmp_path, capsys, keys, keys_of_objects, message
):
    first, second = read_lines(write_boxes(tmp_path, 2))
    second |= keys | {"objects": [x | keys_of_objects for x in second["objects"]]}
    boxes = write_lines(tmp_path / "boxes.jsonl", [first, second, first | {"file_name": "b.avi"}])
    assert predict("--boxes", boxes, "--save-events", status=1) is None
    assert message in capsys.readouterr().err
    *unfollowed, other = predict("--boxes", boxes)
    assert message in capsys.readouterr().err
    assert unfollowed == predict("--boxes", boxes, "--no-tracking")[:2]
    assert keys.items() <= unfollowed[1].items()
    assert [x["id"] for x in other["objects"]] == [1, 2]


def test_an_earlier_runs_events_are_replaced_and_ids_that_never_return_are_named(
    predict, tmp_path, capsys
):
    records = predict("--boxes", write_boxes(tmp_path, 2), "--top-k", 2)
    assert "no given id" not in capsys.readouterr().err
    for item in records[1]["objects"]:
        item["id"] += 2
    again = predict("--boxes", write_lines(tmp_path / "boxes.jsonl", records), "--top-k", 1)
    assert [[x["event"] for x in y["events"]] for y in again] == [["begin"], ["end", "begin"]]
    assert "no given id is in the next frame too" in capsys.readouterr().err


def test_the_table_of_events_and_the_annotated_video(predict, tmp_path):
    video = write_video(tmp_path / "clip.avi", 7, rate=12)
    predict("--boxes", write_boxes(tmp_path), "--top-k", 1, "--save-events", "--save-video")
    with open(tmp_path / "out" / "events.csv", newline="") as file:
        assert list(csv.reader(file)) == [
            [
                "file_name",
                "frame",
                "event",
                "subject",
                "subject_id",
                "predicate",
                "object",
                "object_id",
                "since",
            ],
            [str(video), "0", "begin", "cup", "2", "on", "table", "1", "0"],
            [str(video), "4", "end", "cup", "2", "on", "table", "1", "0"],
        ]
    written = tmp_path / "out" / "videos" / "clip.mp4"
    assert read_frame_rate(written) == 12
    color_of_cup = np.array(ImageColor.getrgb(PALETTE[1]))
    in_the_list = (rgb[40:70, -420:] for _, rgb in read_frames(written, step=1))
    names_cup = [(abs(x - color_of_cup).max(axis=2) < 40).sum() > 200 for x in in_the_list]
    assert names_cup == [True] * 4 + [False] * 3

    predict("--boxes", write_boxes(tmp_path, 3), "--top-k", 1, "--save-events")
    assert '2,"open","cup",2,"on","table",1,0' in (tmp_path / "out" / "events.csv").read_text()
    assert not written.exists()


def test_resuming_within_a_video_gives_the_uninterrupted_result(predict, tmp_path, runs):
    videos = [write_video(tmp_path / name, 3) for name in ("a.avi", "clip.avi")]
    for options, repeated in [
        ([*videos, *EVERY_FRAME, *DETECTING], 3),  # Only the second video is gone through again.
        (["--boxes", write_boxes(tmp_path, 3)], 3),
    ]:
        whole = predict(*options)
        keep_lines(tmp_path, -1)
        runs.clear()
        assert predict(*options, "--resume") == whole
        assert len(runs) == repeated


def test_a_run_that_was_begun_without_ids_goes_on_without_them(predict, tmp_path, capsys):
    boxes = write_boxes(tmp_path, 3)
    whole = predict("--boxes", boxes, "--no-tracking")
    keep_lines(tmp_path, 1)
    description = json.loads((tmp_path / "out" / "run.json").read_text())
    del description["smoothing"]
    (tmp_path / "out" / "run.json").write_text(json.dumps(description))
    assert predict("--boxes", boxes, "--resume") == whole
    assert "goes on without them" in capsys.readouterr().err


@pytest.mark.slow
def test_two_processes_give_what_one_does(predict, tmp_path):
    videos = [write_video(tmp_path / name, 3) for name in ("a.avi", "b.avi")]
    options = [*videos, *EVERY_FRAME, *DETECTING, "MODEL.DEVICE", "cpu"]
    one, two = predict(*options), predict(*options, "--num-gpus", 2)
    for record in (*one, *two):
        for item in (*record["objects"], *record["relations"]):
            del item["score"]  # The processes have other numbers of threads.
            item.pop("box", None)
    assert one == two


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([SCENE, "--save-video"], "--save-video needs a video or --camera"),
        ([SCENE, "--smoothing", 31], "at most 30 frames"),
        ([SCENE, "--no-tracking", "--save-events"], "--save-events needs the ids"),
        ([SCENE, "--camera-frames", 3], "--camera-frames needs --camera"),
        (["--camera", "a.avi", "--resume"], "--camera cannot be used with --resume"),
        (["--camera", "missing.avi", *DETECTING], "is neither a number nor a file"),
        (["--camera", WEIGHTS, *DETECTING], "cannot be opened"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(predict, capsys, options, message):
    assert predict(*options, status=1) is None
    assert message in capsys.readouterr().err


class TestCamera:
    """A video file stands in for the camera, and is read by the same code."""

    def test_a_slow_reader_gets_the_newest_frame(self, tmp_path):
        video = write_video(tmp_path / "clip.avi", 20, rate=100)
        with closing(Camera(video)) as camera:
            shots = [shot for shot in camera.fresh_frames() if not time.sleep(0.1)]
        assert len(shots) < 20
        assert shots[-1].number == 19
        last = dict(read_frames(video, step=1))[19]
        assert np.array_equal(cv2.cvtColor(shots[-1].bgr, cv2.COLOR_BGR2RGB), last)

    def test_a_limit_ends_the_run_and_the_video_keeps_time(self, predict, tmp_path):
        camera = ["--camera", write_video(tmp_path / "clip.avi", 600), "--every-nth-frame", 2]
        records = predict(*camera, "--camera-frames", 3, "--save-video", *DETECTING)
        assert len(records) == 3
        assert min(np.diff([x["frame"] for x in records])) >= 2
        written = tmp_path / "out" / "videos" / "camera.mp4"
        seconds = len(list(read_frames(written, step=1))) / read_frame_rate(written)
        assert seconds == pytest.approx(records[2]["timestamp"] - records[0]["timestamp"], abs=0.07)

    def test_ctrl_c_ends_the_run_with_whole_files(self, predict, tmp_path, monkeypatch):
        run = SceneGraphPredictor.run
        interrupted = lambda *x: os.kill(os.getpid(), signal.SIGINT) or run(*x)  # noqa: E731
        monkeypatch.setattr(SceneGraphPredictor, "run", interrupted)
        video = write_video(tmp_path / "clip.avi", 300)
        (record,) = predict("--camera", video, "--save-events", *DETECTING)
        assert len(record["events"]) == 4
        assert (tmp_path / "out" / "events.csv").read_text().count('"open"') == 4
