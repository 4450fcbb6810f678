"""Training replaces only what it wrote, and says what came of it."""

import json
import shutil

import pytest
import torch
import yaml

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.checkpoint.format import strip_checkpoint
from sgg_d2.cli import main
from sgg_d2.engine.run_folder import claim
from sgg_d2.utils.ownership import LEDGER
from tests.support import HEAD, run_config

QUICK = (
    *("SOLVER.MAX_ITER", 1, "DATASETS.TEST", []),
    *("MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 1, HEAD + "LAYOUT_PRIOR.ENABLED", False),
)


def train(config, *more):
    return main(["train", "--config-file", *map(str, [config, *more])])


@pytest.fixture(scope="module")
def finished(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    cfg = run_config(world, folder, "predcls", *QUICK, "DATASETS.TEST", str(world / "val.jsonl"))
    trainer = SceneGraphTrainer(cfg)
    trainer.train()
    trainer.test()
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_files_of_the_user_survive_and_the_last_line_names_the_weights(world, tmp_path, capsys):
    given = run_config(world, tmp_path, "predcls", *QUICK).dump() + "# My notes\n"
    stay = {"config.yaml": given, "log.txt": "a", "model_mine.pth": "b", ".partial-notes": "c"}
    moved = {"results.json": '{"R@50": 1}', "metrics.json": "d"}
    for name, text in (stay | moved).items():
        (tmp_path / name).write_text(text)
    assert train(tmp_path / "config.yaml") == 0
    assert {name: (tmp_path / name).read_text() for name in stay} == stay
    assert {name: (tmp_path / "earlier_run_1" / name).read_text() for name in moved} == moved
    assert yaml.safe_load((tmp_path / "config_used_1.yaml").read_text())["SEED"] == 1
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.endswith(f"\nThe weights are in {tmp_path / 'model_final.pth'}\n")
    assert "learnt nothing" not in printed.err


@pytest.mark.parametrize("through_base", [False, True])
def test_its_own_config_runs_again_in_its_own_folder(run, tmp_path, through_base):
    before = (run / "config.yaml").read_text()
    (tmp_path / "more.yaml").write_text("_BASE_: run/config.yaml")
    config = tmp_path / "more.yaml" if through_base else run / "config.yaml"
    assert train(config, "OUTPUT_DIR", run, *QUICK, "SEED", 2) == 0
    assert (run / "config.yaml").read_text() == before
    assert (run / "earlier_run_1" / "config.yaml").read_text() == before
    assert yaml.safe_load((run / "config_used_1.yaml").read_text())["SEED"] == 2


def test_a_run_without_a_ledger_is_resumed_in_place(run, world):
    (run / LEDGER).unlink()
    metrics = (run / "metrics.json").read_text()
    SceneGraphTrainer(run_config(world, run, "predcls", *QUICK, "SOLVER.MAX_ITER", 2), True).train()
    assert yaml.safe_load((run / "config.yaml").read_text())["SOLVER"]["MAX_ITER"] == 2
    assert (run / "metrics.json").read_text().startswith(metrics)
    assert not [*run.glob("earlier_run_*"), *run.glob("config_used*")]


def test_resuming_keeps_a_foreign_file_of_a_name_that_it_saves_under(run, world):
    (run / "model_final.pth").rename(run / "model_0000000.pth")
    (run / "last_checkpoint").write_text("model_0000000.pth")
    torch.save({"mine": torch.ones(1)}, run / "model_final.pth")
    SceneGraphTrainer(run_config(world, run, "predcls", *QUICK, "SOLVER.MAX_ITER", 2), True).train()
    assert list(torch.load(run / "earlier_run_1" / "model_final.pth")) == ["mine"]


def test_evaluation_replaces_only_its_own_results(run, capsys):
    results = run / "inference" / "results.json"
    command = run / "config.yaml", "--eval-only", "--resume", "OUTPUT_DIR", run
    with claim(run):  # A model may be evaluated while its training goes on.
        assert train(*command) == 0
    assert capsys.readouterr().err.endswith(f"The results are in {results}\n")
    (results.parent / LEDGER).unlink()
    assert train(*command) == 0
    (results.parent / LEDGER).unlink()
    results.write_text(json.dumps([{"image_id": 1}]))
    assert train(*command) == 1
    assert f"{results}: not written by sgg-d2" in capsys.readouterr().err


def test_a_refused_run_leaves_the_log_of_the_other_alone(run, capsys):
    with claim(run):
        assert train(run / "config.yaml", "OUTPUT_DIR", run) == 1
    assert "another run is training there" in capsys.readouterr().err
    assert not (run / "log.txt").exists()


def test_fitting_does_not_overwrite_its_data(run, world, tmp_path, capsys):
    data = shutil.copytree(world, tmp_path / "data")
    for source in (data / "val.jsonl", f"{data}:val"):
        options = ["--weights", run / "model_final.pth", "--val", source]
        assert main(["fit-scorings", *map(str, [*options, "--output", data / "val.jsonl"])]) == 1
        assert "val.jsonl: is an input" in capsys.readouterr().err


def test_a_comparison_replaces_only_its_own_tables(run, tmp_path, capsys):
    out = tmp_path / "report"
    options = ["--weights", run / "model_final.pth", "--output", out, "--no-figures"]
    command = ["compare", *map(str, options), "--resamples", "2", "--scorings", "biased"]
    for _ in range(2):
        assert main(command) == 0
        (out / LEDGER).unlink()
    (out / "table.tex").write_text("my paper")
    assert main(command) == 1
    assert f"error: {out / 'table.tex'}: not written by sgg-d2" in capsys.readouterr().err


class TestARunThatLearntNothing:
    BLIND = ("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1.0)

    def test_training_and_prediction_say_that_no_pair_was_seen(self, world, tmp_path, caplog):
        for steps in (1, 2):
            cfg = run_config(world, tmp_path, "sgdet", *QUICK, *self.BLIND)
            cfg.SOLVER.MAX_ITER = steps
            SceneGraphTrainer(cfg, resume=True).train()
            assert caplog.text.count("This run learnt nothing: no annotated pair was") == steps
        shared = strip_checkpoint(tmp_path / "model_final.pth", tmp_path)
        with pytest.raises(InputError, match="no annotated pair was ever seen"):
            SceneGraphPredictor.from_checkpoint(shared)
        SceneGraphPredictor.from_checkpoint(shared, scoring="biased")
        assert "of these weights learnt nothing: no annotated pair" in caplog.text

    def test_pairs_count_across_resuming_but_not_across_runs(self, run, world, caplog):
        def train_blindly(*opts, resume):
            trainer = SceneGraphTrainer(run_config(world, run, "predcls", *QUICK, *opts), resume)
            object.__setattr__(trainer.model.roi_heads.relation.sampler, "positive_fraction", 0)
            trainer.train()

        train_blindly("SOLVER.MAX_ITER", 2, resume=True)
        assert "learnt nothing" not in caplog.text
        train_blindly("MODEL.WEIGHTS", str(run / "model_final.pth"), resume=False)
        assert "This run learnt nothing" in caplog.text
        assert f"starts from are now {run / 'earlier_run_1' / 'model_final.pth'}" in caplog.text
        assert SceneGraphPredictor.from_checkpoint(run / "model_final.pth").scoring == "dlfe"

    @pytest.mark.parametrize("has_boxes", [False, True])
    def test_a_detector_says_that_no_box_was_seen(self, world, tmp_path, caplog, has_boxes):
        class Trainer(SceneGraphTrainer):
            def loader_for(self, records, *rest):
                kept = [
                    x if has_boxes else x | {"annotations": [], "relations": []} for x in records
                ]
                return super().loader_for(kept, *rest)

        cfg = run_config(world, tmp_path, "sgdet", *QUICK)
        cfg.MODEL.ROI_HEADS.NAME, cfg.MODEL.META_ARCHITECTURE = (
            "StandardROIHeads",
            "GeneralizedRCNN",
        )
        Trainer(cfg).train()
        assert ("no annotated box was ever seen" in caplog.text) != has_boxes
