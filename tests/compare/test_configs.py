"""`compare --configs`: training what is missing, and the table of predictors against scorings."""

import json
import logging
import shutil
import statistics

import pytest
import torch

from sgg_d2 import SceneGraphTrainer
from sgg_d2.calibration.fitting import FinalCalibration
from sgg_d2.compare import Layout
from sgg_d2.compare.runs import default_name
from sgg_d2.config import load_config
from sgg_d2.config.text import flatten
from sgg_d2.config.validation import SCENE_GRAPH_SCHEMA
from tests.compare.test_compare import compare, read_csv
from tests.support import HEAD, read_lines, run_config, write_lines

SCORINGS = "biased", "dlfe", "tde"


@pytest.fixture(scope="module")
def write_config(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")

    def write(name, *opts):
        quick = "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 0, "DETECTOR_CACHE.MAX_GIB", 0.1
        quick += "SOLVER.MAX_ITER", 2, "SOLVER.WARMUP_ITERS", 0, "SOLVER.IMS_PER_BATCH", 1
        cfg = run_config(world, "unused", "predcls", *quick, *opts)
        defaults = SCENE_GRAPH_SCHEMA.defaults  # Leaving them out makes the file quick to read.
        changed = {key: value for key, value in flatten(cfg) if value != defaults[key]}
        (file := folder / f"{name}.yaml").write_text(json.dumps(changed))
        return file

    return write


@pytest.fixture(scope="module")
def motifs(write_config):
    return write_config("motifs")


@pytest.fixture(scope="module")
def causal(write_config):
    return write_config("causal", HEAD + "PREDICTOR", "Causal", "TEST.RELATION_NMS", True)


@pytest.fixture(scope="module")
def report(motifs, causal, tmp_path_factory):
    output = tmp_path_factory.mktemp("report")
    options = "--seeds", 0, 1, "--scorings", *SCORINGS, "--timed-images", 1, "--no-figures"
    assert compare(output, "--configs", motifs, f"C_1 & 5%={causal}", *options) == 0
    return output


@pytest.fixture
def output(report, tmp_path):
    return shutil.copytree(report, tmp_path / "output")


@pytest.fixture
def steps(monkeypatch):
    """The seed and the number of each training step that is taken."""
    taken, run_step = [], SceneGraphTrainer.run_step
    monkeypatch.setattr(
        SceneGraphTrainer, "run_step", lambda x: taken.append((x.cfg.SEED, x.iter)) or run_step(x)
    )
    return taken


def again(output, *arguments):
    return compare(output, "--no-figures", "--timed-images", 0, "--scorings", "dlfe", *arguments)


def assert_same_weights(first, second):
    first, second = (torch.load(x / "model_final.pth")["model"] for x in (first, second))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_the_table_has_the_mean_and_spread_of_what_train_gives(report, causal, tmp_path):
    results = []
    for seed in (0, 1):
        trainer = SceneGraphTrainer(
            load_config(causal, ["SEED", seed, "OUTPUT_DIR", tmp_path / str(seed)])
        )
        trainer.train()
        results += trainer.test().values()
    first, second = read_csv(report / "predictors.csv")
    for scoring in SCORINGS:
        for metric in ("R@50", "mR@50"):
            values, column = [x[scoring][metric] for x in results], f"{scoring} {metric}"
            assert float(second[column]) == pytest.approx(statistics.mean(values), abs=1e-3)
            spread = float(second[f"{column} std"])
            assert spread == pytest.approx(statistics.stdev(values), abs=1e-3)
    gap = float(second["dlfe R@50"]) - float(first["dlfe R@50"])
    assert float(second["dlfe R@50 difference"]) == pytest.approx(gap, abs=1e-3)
    assert first["tde R@50"] == second["tde R@50 difference"] == ""
    assert float(first["ms_per_image"]) > 0
    assert len(list(report.rglob("detector_cache"))) == 1


def test_every_format_says_which_rows_have_relation_nms(report):
    for name in ("predictors", "table"):
        lines = read_csv(report / f"{name}.csv")
        expected = {("MOTIFS", ""), ("C_1 & 5%", "relation NMS")}
        assert {(line["model"], line["options"]) for line in lines} == expected
    assert r"| C\_1 \& 5% (relation NMS) " in (report / "predictors.md").read_text()
    assert r"C\_1 \& 5% (2 runs, relation NMS)" in (report / "table.md").read_text()
    latex = (report / "predictors.tex").read_text()
    assert r"C\_1 \& 5\% (relation NMS) " in latex
    assert r"\cmidrule(lr){2-3} \cmidrule(lr){4-5} \cmidrule(lr){6-7}" in latex


def test_only_what_is_missing_is_trained_under_any_name(output, motifs, trained, steps):
    weights = trained("predcls") / "model_final.pth"
    steps.clear()
    models = "--configs", f"renamed={motifs}", "--weights", weights
    assert again(output, *models, "--seeds", 1, 2, "--fast") == 0
    assert steps == [(2, step) for step in range(2)]
    lines = read_csv(output / "predictors.csv")
    rows = [(line["model"], line["runs"], line["options"]) for line in lines]
    assert rows == [("renamed", "2", "fast"), ("MOTIFS", "1", "fast")]


def test_a_file_can_be_the_baseline_of_configs(output, motifs, world):
    test = world / "test.jsonl"
    options = "--predictions", f"truth={test}", "--test", test, "--baseline", "truth"
    assert again(output, "--configs", motifs, *options) == 0
    ours, truth = read_csv(output / "predictors.csv")
    gap = float(ours["dlfe R@50"]) - float(truth["dlfe R@50"])
    assert float(ours["dlfe R@50 difference"]) == pytest.approx(gap, abs=1e-3)
    assert (ours["baseline"], truth["dlfe R@50 caveat"]) == ("truth", "annotated pairs only")


def test_a_run_that_stopped_after_its_last_step_is_finished(output, motifs, steps, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FinalCalibration, "fit", interrupt)
        arguments = "--configs", f"other={motifs}", "--opts", "MODEL.DEBIAS.TRAIN_EST.MAX_IMAGES", 2
        assert again(output, *arguments) == 130
    assert again(output, "--scorings", "train-est", *arguments) == 0
    assert len(steps) == 2
    assert read_csv(output / "predictors.csv")[0]["train-est R@50"]


def test_a_run_with_other_settings_is_refused_and_kept(output, report, motifs, capsys):
    assert again(output, "--configs", motifs, "--opts", "SOLVER.MAX_ITER", 5) == 1
    assert "SOLVER.MAX_ITER was 2 and is now 5" in capsys.readouterr().err
    assert_same_weights(*(x / "runs/MOTIFS_predcls/seed_1" for x in (output, report)))


def test_a_failing_run_is_named_and_the_others_are_reported(output, motifs, write_config, capsys):
    wild = write_config("wild", "SOLVER.BASE_LR", 1e30)
    assert again(output, "--configs", wild, motifs) == 1
    error = capsys.readouterr().err.partition("error: ")[2]
    assert "MOTIFS (wild) (predcls, seed 1): " in error
    log = output / "runs/MOTIFS_wild_predcls/seed_1/log.txt"
    assert str(log) in error
    assert "DivergenceError" in log.read_text()
    assert [line["model"] for line in read_csv(output / "predictors.csv")] == ["MOTIFS (motifs)"]
    assert "since training failed: MOTIFS (wild)" in (output / "predictors.md").read_text()


def test_checkpoints_that_differ_in_relation_nms_are_not_averaged(report, tmp_path, capsys):
    weights = [f"one={file}" for file in report.glob("runs/*/seed_0/model_final.pth")]
    assert compare(tmp_path, "--weights", *weights) == 1
    assert "differ in relation NMS" in capsys.readouterr().err


def test_freq_is_found_again_though_the_trainer_changes_its_config(write_config, tmp_path, capsys):
    freq = write_config("freq", HEAD + "PREDICTOR", "FREQ")
    for finished in (0, 1):
        assert compare(tmp_path, "--configs", freq, "--no-figures") == 0
        assert f"{finished} of 1 runs are finished" in capsys.readouterr().err


def test_a_checkpoint_beside_configs_gets_only_the_keys_of_evaluation(report, motifs, tmp_path):
    weights = report / "runs/MOTIFS_predcls/seed_0/model_final.pth"
    opts = "MODEL.DEBIAS.TRAINING", "[reweight]", HEAD + "HIDDEN_DIM", 24, HEAD + "TASK", "sgcls"
    opts += HEAD + "PREDICTOR", "IMP", "TEST.FAST", True, "TEST.RELATION_NMS", False
    models = "--configs", motifs, "--weights", weights
    assert again(tmp_path, *models, "--timed-images", 1, "--relation-nms", "--opts", *opts) == 0
    rows = [(x["task"], x["model"], x["options"]) for x in read_csv(tmp_path / "predictors.csv")]
    options = "relation NMS, fast"
    assert rows == [("predcls", "MOTIFS", options), ("sgcls", "IMP + reweight", options)]
    for name in ("predictors.md", "table.md"):
        assert "In IMP + reweight, messages pass along all pairs" in (tmp_path / name).read_text()
    assert "for 1 test image," in (tmp_path / "predictors.md").read_text()


def test_unfit_weights_are_refused_before_training(report, write_config, tmp_path, capsys):
    imp = write_config("imp", HEAD + "PREDICTOR", "IMP")
    weights = report / "runs/MOTIFS_predcls/seed_0/model_final.pth"
    contents = torch.load(weights)
    contents["model"].pop(next(key for key in contents["model"] if ".predictor." in key))
    torch.save(contents, damaged := tmp_path / "damaged.pth")
    for arguments, message in [
        (["--weights", damaged], "damaged.pth: the weights do not fit"),
        (["--weights", weights, "--scorings", "tde"], "IMP, MOTIFS: the scoring tde needs"),
        (["--opts", "MODEL.WEIGHTS", weights], "MODEL.WEIGHTS has a head of MOTIFS"),
    ]:
        assert again(tmp_path / "out", "--configs", imp, *arguments) == 1
        assert message in capsys.readouterr().err
        assert not (tmp_path / "out").exists()


def test_auto_is_fitted_late_and_never_tested_on_its_own_data(
    world, write_config, tmp_path, steps, capsys
):
    config = write_config("validated", "DATASETS.VAL", str(world / "val.jsonl"))
    validation = f"{world}/./val.jsonl"  # The images count, and not the name.

    def scorings_on(test):
        options = "--test", test, "--no-figures", "--timed-images", 0, "--resamples", 2
        assert compare(tmp_path, "--configs", config, *options) == 0
        return {line["scoring"] for line in read_csv(tmp_path / "table.csv")}

    unfitted = scorings_on(validation)
    assert scorings_on(world / "test.jsonl") - unfitted == {"auto", "held-out"}
    assert "auto is" in (tmp_path / "runs/MOTIFS_predcls/seed_1/log.txt").read_text()
    assert "auto is" not in capsys.readouterr().err
    assert scorings_on(validation) == unfitted
    assert "fitted on images of the test set: " in (tmp_path / "predictors.md").read_text()
    assert len(steps) == 2


def test_the_defaults_typed_out_are_all_in_the_table_of_predictors():
    assert Layout().headline == ("R@50", "mR@50")
    assert len(Layout(["R", "mR", "ng-mR", "F"], [20, 50, 100]).headline) == 12
    assert (Layout().metrics, Layout().cutoffs) == (("R", "mR", "ng-mR", "F"), (20, 50, 100))


def test_rows_have_the_names_of_the_papers(motifs):
    cfg = load_config(motifs)
    cfg.defrost()
    for name in ("PE-Net", "GB-Net", "GPS-Net", "REACT++"):
        cfg.MODEL.RELATION_HEAD.PREDICTOR = name.replace("-", "").replace("++", "pp")
        assert default_name(cfg) == name


def test_the_callers_log_handlers_keep_no_filter(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("sgg_d2"), "handlers", [handler := logging.NullHandler()])
    assert compare(tmp_path) == 1
    assert not handler.filters


@pytest.mark.slow
def test_runs_side_by_side_are_the_same_runs(report, motifs, write_config, tmp_path, capsys):
    wild = write_config("wild", "SOLVER.BASE_LR", 1e30)
    configs = f"MOTIFS={motifs}", f"wild={wild}"
    assert again(tmp_path, "--configs", *configs, "--seeds", 0, 1, "--jobs", 2) == 1
    assert "wild (predcls, seed 0): " in capsys.readouterr().err.partition("error: ")[2]
    for seed in (0, 1):
        run = f"runs/MOTIFS_predcls/seed_{seed}"
        first, second = (
            torch.load(x / run / "model_final.pth")["model"] for x in (tmp_path, report)
        )
        torch.testing.assert_close(first, second, atol=1e-3, rtol=1e-3)  # Threads round otherwise.


def test_other_predicates_are_refused_before_training(
    world, motifs, write_config, tmp_path, capsys
):
    records = read_lines(world / "train.jsonl")
    for record in records:
        record["file_name"] = str(world / record["file_name"])
    next(x for x in records if x["relations"])["relations"][0]["predicate"] = "admiring"
    other = write_config("other", "DATASETS.TRAIN", str(write_lines(tmp_path / "a.jsonl", records)))
    assert again(tmp_path / "out", "--configs", motifs, other) == 1
    assert "'admiring'" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "nothing to compare"),
        ("--weights a.pth --seeds 1", "--seeds and --jobs are for training --configs"),
        ("--configs M vrd/motif", "vrd/motif: no such file, nor a shipped config"),
        ("--configs demo/detector", "is a detector without a relation head"),
        ("--configs M M", "would share the row"),
        ("--configs a=M b=M", "would share"),
        ("--configs M vrd/motifs_predcls_R_18", "has another test set"),
        ("--configs M --seeds 0 1 0", "0 is given twice"),
        ("--configs M --seeds -1", "not -1"),
        ("--configs M --opts SEED 3", "use --seeds"),
        ("--configs M --scorings tde", "MOTIFS: the scoring tde needs"),
        ("--configs M --scorings auto", "and DATASETS.VAL"),
        ("--configs M --baseline MOTIF", "unknown model 'MOTIF'"),
        ("--configs M --baseline MOTIFS,tde", "MOTIFS will have no row for 'tde'"),
    ],
)
def test_mistakes_are_named_before_training_data_loads(
    arguments, message, write_config, tmp_path, capsys
):
    config = write_config("no_data", "DATASETS.TRAIN", "absent.jsonl")
    words = [x[:-1] + str(config) if x.endswith("M") else x for x in arguments.split()]
    assert compare(tmp_path / "out", *words) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
