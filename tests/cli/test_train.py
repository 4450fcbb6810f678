import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sgg_d2.cli import main

TRAIN_NET = Path(__file__).parents[2] / "tools" / "train_net.py"


def test_training_on_missing_images_fails_before_it_writes(trained, world, tmp_path, capsys):
    shutil.copy(world / "train.jsonl", tmp_path)
    opts = ["DATASETS.TRAIN", str(tmp_path / "train.jsonl"), "OUTPUT_DIR", str(tmp_path / "out")]
    assert main(["train", "--config-file", str(trained("predcls") / "config.yaml"), *opts]) == 1
    assert "train.jsonl: 24 of 24 images are missing" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_train_net_in_two_processes(trained, tmp_path):
    def results(folder, *arguments):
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
        return json.loads((folder / "results.json").read_text())

    together = results(tmp_path, "--num-gpus", "2")
    weights = torch.load(tmp_path / "model_final.pth")["model"]
    assert weights["roi_heads.relation.scorings.dlfe.num_updates"] == 4
    alone = results(tmp_path / "inference", "--eval-only", "--resume")
    for part in together:
        assert alone[part] == pytest.approx(together[part])
