import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from sgg_d2.cli import main
from tests.support import read_lines, write_image, write_lines

TRAIN_NET = Path(__file__).parents[2] / "tools" / "train_net.py"


@pytest.fixture
def predict(trained, tmp_path):
    def run(task, *arguments):
        weights = trained(task) / "model_final.pth"
        options = ["--weights", weights, "--output", tmp_path / "out"]
        return main(["predict", *map(str, [*options, *arguments])])

    return run


def test_predict_on_a_folder(predict, tmp_path):
    paths = [write_image(tmp_path / "in" / name, 64, 48) for name in ("a.JPG", "b/a.png")]
    (tmp_path / "in" / "notes.txt").write_text("no image")
    assert predict("sgdet", tmp_path / "in", "--top-k", 3) == 0
    graphs = read_lines(tmp_path / "out" / "graphs.jsonl")
    assert [(x["file_name"], len(x["relations"])) for x in graphs] == [(str(p), 3) for p in paths]
    pictures = sorted((tmp_path / "out" / "pictures").iterdir())
    assert [(path.name, Image.open(path).format) for path in pictures] == [
        ("a-2.png", "PNG"),
        ("a.png", "PNG"),
    ]


def test_predict_with_boxes_and_options(predict, world, tmp_path):
    def graphs(*arguments):
        assert predict("predcls", "--boxes", world / "test.jsonl", "--no-pictures", *arguments) == 0
        return read_lines(tmp_path / "out" / "graphs.jsonl")

    given, default = read_lines(world / "test.jsonl"), graphs()
    assert [[x["box"] for x in g["objects"]] for g in default] == [
        [x["box"] for x in g["objects"]] for g in given
    ]
    assert graphs(world / "images" / "test_00002.png") == [default[2]]
    assert graphs("--scoring", "dlfe") == default
    assert graphs("--scoring", "biased") != default
    count = len(given[0]["objects"])
    assert len(graphs("--top-k", "all")[0]["relations"]) == count * (count - 1)
    assert len(graphs("--top-k", "all", "--no-graph-constraint")[0]["relations"]) > 5 * count**2


def test_an_unreadable_image_is_named_and_the_rest_finish(predict, tmp_path, capsys):
    write_image(tmp_path / "in" / "good.png")
    (tmp_path / "in" / "bad.png").write_text("no image")
    assert predict("sgdet", tmp_path / "in") == 1
    assert "bad.png: is not an image" in capsys.readouterr().err
    assert len(read_lines(tmp_path / "out" / "graphs.jsonl")) == 1


@pytest.mark.parametrize(
    ("last_object", "message"),
    [
        ({"label": "unicorn", "box": [0, 0, 9, 9]}, "boxes.jsonl, line 2: unknown class 'unicorn'"),
        ({"label": "hat", "box": [0, 0, 9]}, "boxes.jsonl, line 2: object 0: 'box' must be"),
    ],
)
def test_bad_boxes_give_one_message_and_no_output(predict, tmp_path, capsys, last_object, message):
    write_image(tmp_path / "a.png")
    objects = [{"label": "hat", "box": [0, 0, 9, 9]}, last_object]
    path = write_lines(
        tmp_path / "boxes.jsonl", [{"file_name": "a.png", "objects": [x]} for x in objects]
    )
    assert predict("predcls", "--boxes", path) == 1
    printed = capsys.readouterr()
    assert message in printed.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_training_on_missing_images_fails_before_it_writes(trained, world, tmp_path, capsys):
    shutil.copy(world / "train.jsonl", tmp_path)
    opts = ["DATASETS.TRAIN", str(tmp_path / "train.jsonl"), "OUTPUT_DIR", str(tmp_path / "out")]
    assert main(["train", "--config-file", str(trained("predcls") / "config.yaml"), *opts]) == 1
    assert "train.jsonl: 24 of 24 images are missing" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_train_net_in_two_processes(trained, tmp_path):
    def results(*arguments):
        config = trained("sgcls") / "config.yaml"
        command = [
            sys.executable,
            TRAIN_NET,
            "--config-file",
            config,
            *arguments,
            "OUTPUT_DIR",
            tmp_path,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        assert done.stdout.count("Images: 5 scored") == 1
        return json.loads((tmp_path / "results.json").read_text())

    together = results("--num-gpus", "2")
    weights = torch.load(tmp_path / "model_final.pth")["model"]
    assert weights["roi_heads.relation.scorings.dlfe.num_updates"] == 4
    alone = results("--eval-only", "--resume")
    for part in together:
        assert alone[part] == pytest.approx(together[part])
