"""Any K, in the metric, its resamples and the command."""

import json
from itertools import permutations

import numpy as np
import pytest

from sgg_d2.cli import main
from sgg_d2.errors import InputError
from sgg_d2.evaluation import SceneGraphRecall, VRDBenchmark
from sgg_d2.evaluation.bootstrap import BootstrapRecall
from sgg_d2.evaluation.report import format_results, summarize
from tests.evaluation.test_scoring import RIDING, TRUTH, WEARING, record, write

CUTOFFS = (1, 7, 101, 450, 700, 10**9)
BOXES = [[20 * n, 0, 20 * n + 9, 9] for n in range(25)]
PAIRS = list(permutations(range(25), 2))
SCORES = np.random.default_rng(0).permutation(3 * len(PAIRS)).reshape(-1, 3)
TRIPLETS = [(s, o, p) for s, o in PAIRS for p in range(3)]
ANNOTATED = TRIPLETS[::7]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def expected_recalls():
    score_of = dict(zip(TRIPLETS, SCORES.ravel(), strict=True))
    everything = sorted(TRIPLETS, key=score_of.get, reverse=True)
    constrained = [
        x for x in everything if all(score_of[x] >= score_of[(*x[:2], p)] for p in range(3))
    ]
    return {
        f"{name}@{k}": 100 * len(set(ranking[:k]) & set(ANNOTATED)) / len(ANNOTATED)
        for name, ranking in (("R", constrained), ("ng-R", everything))
        for k in CUTOFFS
    }


def command(*options):
    objects = [{"label": "cup", "box": box} for box in BOXES]
    scored = zip(TRIPLETS, SCORES.ravel().tolist(), strict=True)
    truth = record(*((s, f"p{p}", o) for s, o, p in ANNOTATED), objects=objects)
    listed = record(*((s, f"p{p}", o, score) for (s, o, p), score in scored), objects=objects)
    files = "--ground-truth", write("g.jsonl", [truth]), "--predictions", write("p.jsonl", [listed])
    return main(["score", *files, *options])


def test_the_metric_and_its_resamples_take_any_k():
    metric = BootstrapRecall(3, "predcls", cutoffs=[*reversed(CUTOFFS), 7])
    metric.update(
        gt_boxes=BOXES,
        gt_labels=[0] * 25,
        gt_relations=ANNOTATED,
        pred_pairs=PAIRS,
        pred_predicate_scores=SCORES,
    )
    expected, resampled = expected_recalls(), metric.resampled(np.array([[2]]))
    assert {key: metric.compute()[key] for key in expected} == pytest.approx(expected)
    assert {key: resampled[key][0] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert [key for key in metric.per_predicate() if key[0] == "R"] == [f"R@{k}" for k in CUTOFFS]


def test_the_command_takes_any_k(capsys):
    expected, cutoffs = expected_recalls(), ["--cutoffs", *map(str, CUTOFFS), "--json"]
    assert command("--task", "predcls", *cutoffs) == 0
    figures = json.loads(capsys.readouterr().out)
    assert {key: figures[key] for key in expected} == pytest.approx(expected)

    assert command("--protocol", "vrd", *cutoffs) == 0
    figures = json.loads(capsys.readouterr().out)
    for k in CUTOFFS:
        assert figures[f"relationship-R@{k}"] == pytest.approx(expected[f"ng-R@{k}"])
    assert {row["cutoff"] for row in figures["rows"]} == set(CUTOFFS)


def test_the_table_keeps_the_open_images_recall_apart(capsys):
    assert command("--task", "predcls", "--cutoffs", "200", "50", "--open-images") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert rows[0] == ["@50", "@200"]
    assert [len(row) for row in rows if row[:1] == ["oi-R@50"]] == [2]


@pytest.mark.parametrize("protocol", [["--task", "predcls"], ["--protocol", "vrd"]])
def test_a_list_is_too_short_only_for_a_larger_k(protocol, capsys):
    listed = record(RIDING, WEARING, (1, "riding", 0))
    files = "--ground-truth", write("g.jsonl", TRUTH), "--predictions", write("p.jsonl", [listed])
    main(["score", *files, *protocol, "--cutoffs", "1", "3"])
    assert "fewer than" not in capsys.readouterr().err
    main(["score", *files, *protocol, "--cutoffs", "1", "4"])
    assert "fewer than 4 " in capsys.readouterr().err


def test_reports_at_other_cutoffs_do_not_mix():
    with pytest.raises(InputError, match="differ in cutoffs"):
        SceneGraphRecall(3).merge(SceneGraphRecall(3, cutoffs=[1, 2, 3]))
    files = write("g.jsonl", TRUTH), write("p.jsonl", TRUTH)
    usual, other = (VRDBenchmark(files[0], cutoffs=k).score(files[1]) for k in ([50], [1]))
    with pytest.raises(InputError, match="unknown figure 'phrase-R@50'"):
        usual.difference(other, "phrase-R@50")


@pytest.mark.parametrize("cutoffs", [[], [0], [5, -1], [2.5], "20", [10**30], None])
def test_bad_cutoffs_are_refused(cutoffs):
    with pytest.raises(InputError, match="cutoffs must be whole numbers"):
        SceneGraphRecall(3, cutoffs=cutoffs)


def test_an_evaluators_results_are_shown_at_their_cutoffs():
    figures = {f"{name}@{k}": k for name in ("R", "mR", "ng-mR") for k in (1, 5)}
    results = {"biased": figures | {"R@1-on": 9}, "bbox": {"AP50": 1, "AP": 1}}
    assert summarize(results) == "biased R@5 5.0 mR@5 5.0 ng-mR@5 5.0"
    assert ["mR@1", "1"] in map(str.split, format_results(results).splitlines())
