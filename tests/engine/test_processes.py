"""Several processes, on one machine or as if on two."""

import json
import os
import signal
import socket
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

import pytest
import torch
from PIL import PngImagePlugin
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from sgg_d2 import SceneGraphTrainer
from sgg_d2.cli import main
from sgg_d2.cli.options import run_in_processes
from sgg_d2.engine.launching import launch
from tests import ranks
from tests.processes import Command, run
from tests.support import read_lines, run_config, write_lines

TRAIN_NET = Path(__file__).parents[2] / "tools" / "train_net.py"
DLFE = "roi_heads.relation.scorings.dlfe."


def on_two_machines(command, rest, folder):
    """Each machine's exit status and output."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = ["--num-machines", 2, "--dist-url", f"tcp://127.0.0.1:{probe.getsockname()[1]}"]
    first, second = (
        Command([*command, *meeting, "--machine-rank", rank, *rest], folder / f"log{rank}")
        for rank in range(2)
    )
    with first, second:
        return first.finish(), second.finish()


def absolute(world, split):
    records = read_lines(world / f"{split}.jsonl")
    return [x | {"file_name": str(world / x["file_name"])} for x in records]


def assert_same_results(first, second):
    first, second = (
        json.loads((folder / "results.json").read_text()) for folder in (first, second)
    )
    assert list(first) == list(second)
    for part in first:
        assert first[part] == pytest.approx(second[part])


def test_torchrun_trains_and_evaluates_as_one_process_does(trained, tmp_path):
    config = str(trained("sgcls") / "config.yaml")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    arguments = ["--config-file", config, "OUTPUT_DIR", str(tmp_path)]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        torchrun += ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    done = subprocess.run([*torchrun, TRAIN_NET, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Images: 5 scored") == 1
    assert torch.load(tmp_path / "model_final.pth")["model"][DLFE + "num_updates"] == 4
    assert main(["train", "--eval-only", "--resume", *arguments]) == 0
    assert_same_results(tmp_path, tmp_path / "inference")


def test_two_machines_evaluate_although_one_has_no_image(trained, world, tmp_path):
    data = write_lines(tmp_path / "one.jsonl", absolute(world, "test")[:1])
    command = ["train", "--config-file", trained("sgdet") / "config.yaml", "--eval-only"]
    opts = ["MODEL.WEIGHTS", trained("sgdet") / "model_final.pth", "DATASETS.TEST", data]
    first, second = on_two_machines(command, [*opts, "OUTPUT_DIR", tmp_path / "two"], tmp_path)
    assert (first[0], second[0]) == (0, 0)
    assert main(list(map(str, [*command, *opts, "OUTPUT_DIR", tmp_path / "one"]))) == 0
    assert_same_results(tmp_path / "one" / "inference", tmp_path / "two" / "inference")


def test_ranks_and_accumulation_give_one_estimate_and_one_gradient(world, tmp_path):
    launch(partial(ranks.train_recording, world, tmp_path), 2, use_gpus=False)
    first, second = (torch.load(tmp_path / f"{rank}.pth") for rank in range(2))
    torch.testing.assert_close(first["dlfe"], second["dlfe"], atol=0, rtol=0)
    assert first["dlfe"]["num_updates"] == 3
    assert [len(passes) for passes in first["steps"]] == [2, 2, 2]
    assert sum(len(labels) for _, labels in second["steps"][1]) == 0  # A rank without pairs.

    expected = torch.full_like(first["dlfe"]["label_frequencies"][:-1], 0.03)
    for own, others in zip(first["steps"], second["steps"], strict=True):
        logits, labels = map(torch.cat, zip(*own, *others, strict=True))
        for predicate in set(labels.tolist()) - {len(expected)}:
            mean = logits.softmax(dim=1)[labels == predicate, predicate].mean()
            expected[predicate] = 0.1 * mean + 0.9 * expected[predicate]
    torch.testing.assert_close(first["dlfe"]["label_frequencies"][:-1], expected)


def test_accumulation_averages_the_gradients_of_its_passes(world, tmp_path):
    opts = ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.MAX_GRADIENT_NORM", 0, "SOLVER.MAX_ITER", 1]
    opts += ["MODEL.RELATION_HEAD.POSITIVE_FRACTION", 1, "SOLVER.ACCUMULATION_STEPS", 2]
    trainer, by_hand = (
        SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts)) for _ in "12"
    )
    passes, gradients = [], []
    trainer.model.register_forward_pre_hook(
        lambda _, x: passes.append((x[0], torch.get_rng_state()))
    )
    weight = trainer.model.roi_heads.relation.predictor.classifier.weight
    trainer.optimizer.register_step_pre_hook(lambda *_: gradients.append(weight.grad.clone()))
    trainer.train()
    for batch, random_state in passes[:2]:
        assert len(batch) == 2
        torch.set_rng_state(random_state)
        sum(by_hand.model(batch).values()).backward()
    summed = by_hand.model.roi_heads.relation.predictor.classifier.weight.grad
    torch.testing.assert_close(gradients, [summed / 2])


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize(("task", "predictor"), [("sgdet", "MOTIFS"), ("sgcls", "VCTree")])
def test_training_in_a_low_precision_keeps_float32_state(
    world, tmp_path, task, predictor, precision
):
    def state(name):
        opts = ["SOLVER.PRECISION", name, "MODEL.RELATION_HEAD.PREDICTOR", predictor]
        opts += [
            "SOLVER.BASE_LR",
            1e-6,
            "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES",
            0,
            "SOLVER.MAX_ITER",
            2,
        ]
        trainer = SceneGraphTrainer(run_config(world, tmp_path / name, task, *opts))
        trainer.train()
        return trainer.model.state_dict()

    low, exact = state(precision), state("float32")
    assert {x.dtype for x in low.values() if x.is_floating_point()} == {torch.float32}
    key = DLFE + "label_frequencies"
    torch.testing.assert_close(low[key], exact[key], atol=0.05, rtol=0)
    assert not torch.equal(low[key], exact[key])


def test_one_machines_failure_ends_the_other(trained, world, tmp_path):
    broken = tmp_path / "cut.png"
    whole = (world / "images" / "train_00000.png").read_bytes()
    with broken.open("wb") as file:  # Its checksums are right, so only a step finds the fault.
        file.write(whole[: whole.index(b"IDAT") - 4])
        PngImagePlugin.putchunk(file, b"IDAT", b"no pixels")
        PngImagePlugin.putchunk(file, b"IEND")
    records = absolute(world, "train")[:2]
    records[0]["file_name"] = str(broken)
    opts = [
        "DATASETS.TRAIN",
        write_lines(tmp_path / "train.jsonl", records),
        "OUTPUT_DIR",
        tmp_path,
    ]
    command = ["train", "--config-file", trained("predcls") / "config.yaml"]
    (first, second) = on_two_machines(command, opts, tmp_path)
    assert (first[0], second[0]) == (1, 1)
    assert "cut.png" in first[1] + second[1]
    assert "another process has ended" in first[1] + second[1]


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_makes_all_ranks_save_and_exit(trained, tmp_path, send, number):
    """A scheduler may signal the launcher alone, and Ctrl-C reaches every process."""
    opts = ["SOLVER.MAX_ITER", 10**5, "SOLVER.CHECKPOINT_PERIOD", 7, "OUTPUT_DIR", tmp_path]
    arguments = ["train", "--config-file", trained("predcls") / "config.yaml", "--num-gpus", 2]
    with Command([*arguments, *opts], tmp_path / "log") as command:
        command.wait_until((tmp_path / "last_checkpoint").exists)
        send(command.process.pid, number)
        status, text = command.finish()
    saved = torch.load(tmp_path / (tmp_path / "last_checkpoint").read_text())
    assert status == 128 + number
    assert f"Saved after {saved['iteration'] + 1} steps" in text


def run_two_ranks(job, url="auto"):
    args = Namespace(num_gpus=2, num_machines=1, machine_rank=0, dist_url=url)
    return run_in_processes(args, job, "cpu")


def test_a_killed_rank_is_named(capfd):
    assert run_two_ranks(ranks.kill_the_second) == 1
    text = capfd.readouterr().err
    assert "error: process 1 terminated with signal SIGKILL" in text
    assert "Traceback" not in text


def test_a_fault_in_a_rank_keeps_its_traceback():
    with pytest.raises(ChildFailedError, match="ZeroDivisionError"):
        run_two_ranks(partial(divmod, 1, 0))


def test_ranks_that_meet_in_a_file_load_their_parents_extensions(tmp_path, monkeypatch):
    extension = tmp_path / "marks_its_process.py"
    extension.write_text("import os\nopen(f'{__file__}.{os.environ[\"LOCAL_RANK\"]}', 'w').close()")
    monkeypatch.setenv("SGG_D2_IMPORT", str(extension))
    assert run_two_ranks(int, (tmp_path / "meeting").as_uri()) == 0
    assert sorted(path.suffix for path in tmp_path.glob("*.py.*")) == [".0", ".1"]


def test_two_processes_predict_what_one_does_and_resume_its_work(trained, world, tmp_path):
    import cv2

    images = sorted(world.glob("images/t*"))[:19]
    video = cv2.VideoWriter(
        str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (320, 256)
    )
    for image in images[:3]:
        video.write(cv2.imread(str(image)))
    video.release()
    (tmp_path / "bad.png").write_bytes(b"no picture")
    inputs = [*images[:2], tmp_path / "bad.png", tmp_path / "clip.avi", *images[2:]]
    command = ["predict", "--weights", trained("sgdet") / "model_final.pth", "--top-k", 1]
    command += ["--every-nth-frame", 1, "--gallery-size", 1, "--resume", "--output"]

    assert run([*command, tmp_path / "one", *inputs], tmp_path / "log")[0] == 1
    assert run([*command, tmp_path / "two", images[1], images[4]], tmp_path / "log")[0] == 0
    status, text = run([*command, tmp_path / "two", *inputs, "--num-gpus", 2], tmp_path / "log")
    assert (status, text.count("bad.png"), text.count("Wrote 22 graphs")) == (1, 1, 1)
    one, two = (read_lines(tmp_path / name / "graphs.jsonl") for name in ("one", "two"))
    assert [(x["file_name"], x.get("frame")) for x in two] == [
        (x["file_name"], x.get("frame")) for x in one
    ]
    scores = [[x["relations"][0]["score"] for x in graphs] for graphs in (one, two)]
    assert scores[1] == pytest.approx(scores[0], rel=1e-3)
    assert len(list((tmp_path / "two" / "pictures").rglob("*.png"))) == 22


@pytest.mark.slow
def test_ranks_of_a_stock_trainer_learn_one_sparse_table(world, tmp_path):
    train = partial(ranks.train_a_sparse_table_under_a_stock_trainer, world, tmp_path)
    launch(train, 2, use_gpus=False)
    first, second = (torch.load(tmp_path / f"{rank}.pth") for rank in range(2))
    assert torch.equal(first, second)
    assert 0 < first.abs().max() < 0.1
