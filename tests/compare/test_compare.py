import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import spearmanr

from sgg_d2 import SceneGraphTrainer
from sgg_d2.cli import main
from sgg_d2.compare import figures, writing
from sgg_d2.data.synthetic import LABEL_FREQUENCIES
from sgg_d2.modeling import RelationHead
from tests.support import HEAD, run_config


def compare(output, *arguments):
    return main(["compare", "--output", str(output), *map(str, arguments)])


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def train(world, folder, task, *opts):
    trainer = SceneGraphTrainer(run_config(world, folder, task, *opts))
    trainer.train()
    trainer.test()
    return folder


def read_results(folder):
    return json.loads((folder / "results.json").read_text())


def read_values(output, scoring):
    lines = read_csv(output / "table.csv")
    return {x["metric"]: float(x["value"]) for x in lines if x["scoring"] == scoring and x["value"]}


def test_the_network_runs_once_and_the_figures_are_the_evaluators(trained, tmp_path, monkeypatch):
    calls, predict = [], RelationHead.predict
    monkeypatch.setattr(RelationHead, "predict", lambda *x: calls.append(1) or predict(*x))
    kinds = "groups label_frequencies valid_examples recall_by_predicate strengths pair_1 graphs_1"
    drawn, made = ["label_frequencies", *(f"predcls_{kind}" for kind in kinds.split())], {}

    def one_of_each_kind(*arguments):  # Making all is quick, but rendering them is not.
        made.update(figures.make_figures(*arguments))
        return [(name, made[name]) for name in drawn]

    monkeypatch.setattr(writing, "make_figures", one_of_each_kind)
    tasks = "predcls", "sgcls"
    results = {task: read_results(trained(task)) for task in tasks}
    calls.clear()
    assert compare(tmp_path, "--weights", *(trained(x) / "model_final.pth" for x in tasks)) == 0
    assert len(calls) == 2 * 5

    lines = read_csv(tmp_path / "table.csv")
    assert {x["scoring"] for x in lines} == results["predcls"].keys() - {"bbox", "images"}
    for line in lines:
        value, biased = (
            results[line["task"]][x][line["metric"]] for x in (line["scoring"], "biased")
        )
        if value is not None:
            assert float(line["value"]) == pytest.approx(value, abs=1e-3)
            assert float(line["difference"]) == pytest.approx(value - biased, abs=1e-3)
    assert {f"sgcls_{kind}" for kind in kinds.split()} < made.keys()
    for name in drawn:
        assert np.asarray(Image.open(tmp_path / "figures" / f"{name}.png")).std() > 10
        assert (tmp_path / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_a_stored_strength_applies_to_the_stored_scoring_alone(world, tmp_path):
    opts = HEAD + "SCORING", "logit-adjust", HEAD + "STRENGTH", 0.2
    results = read_results(train(world, tmp_path / "run", "predcls", *opts))
    options = ["--scorings", "logit-adjust", "logit-adjust:1", "dlfe", "--no-figures"]
    assert compare(tmp_path, "--weights", tmp_path / "run" / "model_final.pth", *options) == 0
    for scoring in ("logit-adjust", "dlfe"):
        values = read_values(tmp_path, scoring)
        assert values == pytest.approx({x: results[scoring][x] for x in values}, abs=1e-3)
    assert read_values(tmp_path, "logit-adjust") != read_values(tmp_path, "logit-adjust:1")
    assert "in PredCls: stored strength 0.2." in (tmp_path / "table.txt").read_text()


def test_a_borrowed_estimate_is_tried_at_the_strength_of_dlfe(trained, tmp_path):
    lender, borrower = (trained(task) / "model_final.pth" for task in ("sgcls", "predcls"))
    options = ["--borrow", lender, "--no-figures", "--opts", HEAD + "STRENGTH", 0]
    assert compare(tmp_path, "--weights", borrower, *options) == 0
    assert read_values(tmp_path, "dlfe-borrowed") == read_values(tmp_path, "biased") != {}


def test_models_that_read_different_feature_maps_share_a_detector(world, trained, tmp_path):
    opts = HEAD + "PREDICTOR", "FREQ", HEAD + "SCORING", "biased"
    folders = {"freq": train(world, tmp_path / "freq", "sgcls", *opts), "motifs": trained("sgcls")}
    freq, motifs = (folder / "model_final.pth" for folder in folders.values())
    first, second = (torch.load(path)["model"] for path in (freq, motifs))
    assert all(first[key].equal(second[key]) for key in first if key.startswith("backbone."))

    expected = {name: read_results(folder)["biased"] for name, folder in folders.items()}
    assert compare(tmp_path, "--weights", f"freq={freq}", f"motifs={motifs}", "--no-figures") == 0
    lines = [x for x in read_csv(tmp_path / "table.csv") if x["scoring"] == "biased" and x["value"]]
    assert {line["model"] for line in lines} == expected.keys()
    for line in lines:
        wanted = expected[line["model"]][line["metric"]]
        assert float(line["value"]) == pytest.approx(wanted, abs=1e-3)


def test_runs_of_one_name_are_averaged_and_names_stay_text(trained, tmp_path):
    weights, name = trained("predcls") / "model_final.pth", "+a|b_$x$ & 5%"
    options = ["--scorings", "dlfe:0", "--no-figures", "--cutoffs", 50, "--metrics", "R"]
    assert compare(tmp_path, "--weights", f"{name}={weights}", f"{name}={weights}", *options) == 0
    lines = [x for x in read_csv(tmp_path / "table.csv") if x["metric"] == "R@50"]
    assert [(x["model"], x["runs"]) for x in lines] == [(f"'{name}", "2")] * 2
    # Strength 0 is the biased model, so pairing leaves no doubt about the difference.
    assert float(lines[1]["margin"]) > 0 == float(lines[1]["difference_margin"])
    assert r"+a\|b\_\$x\$ \& 5% (2 runs)" in (tmp_path / "table.md").read_text()
    assert r"+a\textbar{}b\_\$x\$ \& 5\% (2 runs)" in (tmp_path / "table.tex").read_text()
    assert not (tmp_path / "figures").exists()


def test_borrowed_and_true_frequencies(trained, tmp_path):
    truth = tmp_path / "truth.json"
    truth.write_text(json.dumps(LABEL_FREQUENCIES))
    lender, borrower = (trained(task) / "model_final.pth" for task in ("predcls", "sgdet"))
    options = ["--borrow", lender, "--true-frequencies", truth, "--no-figures"]
    assert compare(tmp_path, "--weights", lender, borrower, *options) == 0
    lines = read_csv(tmp_path / "label_frequencies.csv")

    def estimates(task, estimator):
        rows = (x for x in lines if (x["task"], x["estimator"]) == (task, estimator))
        return {x["predicate"]: float(x["frequency"]) for x in rows}

    lent = estimates("predcls", "dlfe")
    assert estimates("sgdet", "dlfe-borrowed") == lent != estimates("sgdet", "dlfe")
    assert not estimates("predcls", "dlfe-borrowed")
    expected = spearmanr(list(lent.values()), [LABEL_FREQUENCIES[x] for x in lent]).statistic
    judged = (tmp_path / "table.txt").read_text().split("SGDet: estimated against true")[1]
    row = next(line for line in judged.splitlines() if "dlfe-borrowed" in line)
    assert row.split()[2] == f"{expected:.2f}"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scorings", "dfle"], "unknown scoring 'dfle'"),
        (["--scorings", "dlfe:strong"], "dlfe:strong: the strength must be a finite number"),
        (["--cutoffs", 0], "cutoffs must be whole numbers from 1"),
        (["--metrics", "mAP"], "unknown metric 'mAP'"),
        (["--weights", "missing.pth"], "missing.pth: cannot be read"),
        (["--true-frequencies", "missing.json"], "missing.json: cannot be read"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(options, message, trained, tmp_path, capsys):
    weights = trained("predcls") / "model_final.pth"
    assert compare(tmp_path / "out", "--weights", weights, *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
