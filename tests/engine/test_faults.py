"""Kills, full disks and divergence, each caused for real."""

import json
import random
import re
import shutil
import signal
import time
from functools import partial

import pytest
import torch

from sgg_d2 import InputError, SceneGraphTrainer
from tests import faults
from tests.processes import Command, run
from tests.support import HEAD, read_lines, run_config

NUM_STEPS, PERIOD = 60, 2
# All that has state: momentum, the schedule, plateaus, dropout, flips, DLFE and PCPL.
SETTINGS = (
    *("SOLVER.MAX_ITER", NUM_STEPS, "SOLVER.CHECKPOINT_PERIOD", PERIOD, "TEST.EVAL_PERIOD", 5),
    *("SOLVER.PLATEAU.ENABLED", True, "SOLVER.PLATEAU.MAX_DECAYS", 99, "SOLVER.GAMMA", 0.7),
    *("SOLVER.PLATEAU.THRESHOLD", 1000, "INPUT.RANDOM_FLIP", "horizontal"),
    *("MODEL.DEBIAS.TRAINING", "pcpl", HEAD + "FEATURE_DROPOUT", 0.1),
    *("MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 2, "MODEL.DEBIAS.AUTO.ENABLED", False),
    *("DATASETS.TEST", []),
)


@pytest.fixture(scope="module")
def config(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    cfg = run_config(world, folder, "sgcls", "DATASETS.VAL", str(world / "val.jsonl"), *SETTINGS)
    (folder / "run.yaml").write_text(cfg.dump())
    return folder / "run.yaml"


@pytest.fixture(scope="module")
def straight(config):
    assert run(train(config, config.parent), config.with_name("log"))[0] == 0
    return config.parent


def train(config, folder, *opts):
    return ["train", "--config-file", config, "--resume", "OUTPUT_DIR", folder, *opts]


def assert_same_state(first, second):
    first, second = (torch.load(file, weights_only=True) for file in (first, second))
    torch.testing.assert_close(first["model"], second["model"], atol=0, rtol=0)
    states = [each["trainer"]["_trainer"]["optimizer"].pop("state") for each in (first, second)]
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert first["trainer"] == second["trainer"]


def assert_resumes_exactly(config, folder, straight, at_step):
    """Goes on for some steps, to where the straight run has a checkpoint."""
    end = (at_step + 8) // PERIOD * PERIOD
    stop = partial(faults.signal_in_step, signal.SIGTERM, end - 1)
    _, text = run(train(config, folder), folder.with_name("log"), stop)
    assert f"after {at_step} steps." in text
    name = f"model_{end - 1:07d}.pth"
    assert_same_state(folder / name, straight / name)
    return text


def newest_step(folder):
    pointer = folder / "last_checkpoint"
    name = pointer.read_text() if pointer.exists() else "-1"
    return NUM_STEPS if "final" in name else int(re.search(r"-?\d+", name)[0]) + 1


def test_twenty_kills_lose_a_period_at_most_and_change_nothing(config, straight, tmp_path):
    folder, steps, moments = tmp_path / "run", tmp_path / "steps", random.Random(0)
    for _ in range(20):
        steps.write_text("")
        counting = partial(faults.count_steps, steps)
        with Command(train(config, folder), tmp_path / "log", counting) as command:
            command.wait_until(steps.read_text)
            first = time.monotonic()
            command.wait_until(lambda: len(steps.read_text().split()) > 1)
            time.sleep(moments.uniform(0, min(time.monotonic() - first, 0.1)))
        assert command.process.exitcode == -signal.SIGKILL
        assert int(steps.read_text().split()[-1]) - newest_step(folder) <= PERIOD
    assert newest_step(folder) > 0
    assert run(train(config, folder), tmp_path / "log")[0] == 0
    assert_same_state(folder / "model_final.pth", straight / "model_final.pth")


def test_a_kill_while_saving_leaves_no_half_file(config, straight, tmp_path):
    folder = tmp_path / "run"
    status, _ = run(train(config, folder), tmp_path / "log", partial(faults.die_while_saving, 3))
    assert status == -signal.SIGKILL
    assert len(list(folder.glob(".partial*"))) == 1
    assert_resumes_exactly(config, folder, straight, at_step=4)
    assert not list(folder.glob(".partial*"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_run_goes_on_in_another_folder(config, straight, tmp_path, number):
    command = train(config, tmp_path / "run", "DATALOADER.NUM_WORKERS", 1)
    status, text = run(command, tmp_path / "log", partial(faults.signal_in_step, number, 6))
    assert (status, "Saved after 7 steps" in text) == (128 + number, True)
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    text = assert_resumes_exactly(config, moved, straight, at_step=7)
    assert "NUM_WORKERS was 1 and is now 0; that applies" in text


def test_a_validation_that_was_interrupted_is_made_up(config, straight, tmp_path):
    stop = partial(faults.signal_in_validation, signal.SIGTERM, 9)  # It is the first plateau.
    assert run(train(config, tmp_path / "run"), tmp_path / "log", stop)[0] == 128 + signal.SIGTERM
    text = assert_resumes_exactly(config, tmp_path / "run", straight, at_step=10)
    assert "Validation after 10 steps" in text


def cut_short(data):
    return data[: len(data) // 2]


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(config, straight, tmp_path, damage):
    folder = tmp_path / "run"
    folder.mkdir()
    shutil.copy(straight / "model_0000003.pth", folder)
    (folder / "model_0000005.pth").write_bytes(
        damage((straight / "model_0000005.pth").read_bytes())
    )
    (folder / "last_checkpoint").write_text("model_0000005.pth")
    text = assert_resumes_exactly(config, folder, straight, at_step=4)
    assert "model_0000005.pth: is not a checkpoint, or is cut short or damaged, so" in text


def test_a_run_with_no_whole_checkpoint_is_not_started_over(config, tmp_path):
    (tmp_path / "model_0000001.pth").write_bytes(b"")
    status, text = run(train(config, tmp_path), tmp_path / "log")
    assert (status, "no checkpoint to resume from is whole" in text) == (1, True)


def test_a_full_disk_is_named_and_costs_no_earlier_checkpoint(config, straight, tmp_path):
    folder = tmp_path / "run"
    folder.mkdir()
    shutil.copy(straight / "model_0000003.pth", folder)
    full = partial(faults.limit_file_size, 200_000)
    status, text = run(train(config, folder), tmp_path / "log", full)
    assert status == 1
    assert text.endswith(f"error: {folder}/model_0000005.pth: File too large\n")
    assert [file.name for file in folder.glob("*.pth")] == ["model_0000003.pth"]
    assert_resumes_exactly(config, folder, straight, at_step=4)


def test_two_runs_cannot_share_a_folder(config, tmp_path):
    folder = tmp_path / "run"
    with Command(train(config, folder, "SOLVER.MAX_ITER", 10**5), tmp_path / "log") as first:
        first.wait_until(lambda: newest_step(folder))
        anew = [part for part in train(config, folder) if part != "--resume"]
        status, text = run(anew, tmp_path / "second")
    assert (status, f"{folder}: another run is training there" in text) == (1, True)
    assert not (folder / "earlier_run_1").exists()


@pytest.mark.parametrize("period", [1, 100])
def test_divergence_names_the_batch_and_reaches_no_checkpoint(config, tmp_path, period):
    opts = ["SOLVER.BASE_LR", 1e12, "SOLVER.OPTIMIZER", "SGD", "SOLVER.MAX_GRADIENT_NORM", 0]
    command = train(config, tmp_path, *opts, "SOLVER.CHECKPOINT_PERIOD", period)
    status, text = run(command, tmp_path / "log")
    assert status == 1
    assert int(re.search(r"error: training diverged in step (\d+): .* is (nan|inf)", text)[1]) <= 4
    assert len(re.findall(r"\n  \S+/train_\d+.png", text)) == 2
    for file in tmp_path.glob("*.pth"):
        assert all(value.isfinite().all() for value in torch.load(file)["model"].values())


@pytest.mark.parametrize("spoilt", ["loss", "gradient"])
def test_a_step_that_is_not_finite_changes_no_weight_or_frequency(world, tmp_path, spoilt):
    trainer = SceneGraphTrainer(run_config(world, tmp_path))
    head = trainer.model.roi_heads.relation
    if spoilt == "loss":
        head.predictor.classifier.register_forward_hook(lambda *call: call[2] * torch.nan)
    else:
        head.predictor.classifier.weight.register_hook(lambda gradient: gradient / 0)
    before = [x.clone() for x in (*head.parameters(), *head.scorings.buffers())]
    with pytest.raises(FloatingPointError, match=f"in step 1: (the )?{spoilt}"):
        trainer.train()
    torch.testing.assert_close(
        [*head.parameters(), *head.scorings.buffers()], before, atol=0, rtol=0
    )
    assert not list(tmp_path.glob("*.pth"))


def test_a_detector_that_finds_nothing_is_reported_early_and_once(world, tmp_path, caplog):
    opts = ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.99, "SOLVER.MAX_ITER", 10]
    SceneGraphTrainer(run_config(world, tmp_path, "sgdet", *opts)).train()
    assert caplog.text.count("In the first 16 images the detector finds no object") == 1
    assert caplog.text.count("In the first 16 images no pair of objects matches") == 1


def test_changed_settings_are_applied_reported_or_refused(world, tmp_path, caplog):
    def resumed(*opts):
        return SceneGraphTrainer(run_config(world, tmp_path, "predcls", *opts), resume=True)

    resumed().train()
    longer = resumed("SOLVER.MAX_ITER", 8, "MODEL.DLFE.INITIAL_FREQUENCY", 0.5)
    # Half way down the cosine, where the finished run's own rate was 0.
    assert longer.optimizer.param_groups[0]["lr"] == pytest.approx(longer.cfg.SOLVER.BASE_LR / 2)
    assert "SOLVER.MAX_ITER was 4 and is now 8; that applies from here on" in caplog.text
    assert "FREQUENCY was 0.03 and is now 0.5; only the start of a run reads it" in caplog.text
    with pytest.raises(InputError, match=r"MODEL.DEBIAS.TRAINING \[\], not \['focal'\]"):
        resumed("MODEL.DEBIAS.TRAINING", "focal")

    records = [
        x | {"file_name": str(world / x["file_name"])} for x in read_lines(world / "train.jsonl")
    ]
    renamed = tmp_path / "renamed.jsonl"
    renamed.write_text("\n".join(map(json.dumps, records)).replace('"on"', '"atop"'))
    with pytest.raises(InputError, match=r"other names than the data's: 'atop', .*'on'"):
        resumed("DATASETS.TRAIN", str(renamed), "DATASETS.TEST", [])
