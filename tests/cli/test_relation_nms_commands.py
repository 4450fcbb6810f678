"""Relation NMS as users meet it: in evaluating, predicting, scoring and fitting."""

import json
from pathlib import Path

import pytest
import torch

from sgg_d2 import InputError, SceneGraphPredictor
from sgg_d2.calibration.refitting import fit_scorings
from sgg_d2.cli import main
from sgg_d2.evaluation.report import summarize
from tests.support import HEAD, RIDER_BOXES, RIDER_LABELS, read_lines, write_lines

STORED = Path(__file__).parents[1] / "compatibility" / "version_1"
# The rider's scene, with the horse boxed twice.
BOXES, LABELS = [*RIDER_BOXES, (82, 112, 280, 290)], [*RIDER_LABELS, "horse"]


def run(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def boxed_twice(world, tmp_path_factory):
    """Gives a split of the drawn world in which each image's first three objects have twins."""
    folder = tmp_path_factory.mktemp("boxed_twice")

    def write(split):
        records = read_lines(world / f"{split}.jsonl")
        for record in records:
            record["file_name"] = str(world / record["file_name"])
            for item in record["objects"][:3]:
                x1, y1, x2, y2 = item["box"]
                record["objects"].append(item | {"box": [x1 + (x2 - x1) / 8, y1, x2, y2]})
        return write_lines(folder / f"{split}.jsonl", records)

    return write


def test_evaluating_and_scoring_agree_and_say_that_it_is_on(trained, boxed_twice, tmp_path, capsys):
    data, weights = boxed_twice("test"), trained("predcls") / "model_final.pth"

    def evaluate(flag):
        opts = ["MODEL.WEIGHTS", weights, "DATASETS.TEST", data, "OUTPUT_DIR", tmp_path / flag]
        config = trained("predcls") / "config.yaml"
        assert run("train", "--config-file", config, "--eval-only", flag, *opts) == 0
        results = json.loads((tmp_path / flag / "inference" / "results.json").read_text())
        return results, capsys.readouterr()

    plain, plain_text = evaluate("--no-relation-nms")
    results, text = evaluate("--relation-nms")
    assert "relation_nms" not in plain
    assert "NMS" not in plain_text.out
    assert results["relation_nms"] == {"threshold": 0.6, "as_published": 0}
    assert "Relation NMS: on, at IoU 0.6" in text.out
    assert "Relation NMS: on" in text.err
    assert summarize(results).endswith("; relation NMS at IoU 0.6")
    for scoring in ("biased", "dlfe"):
        changed = [key for key, value in plain[scoring].items() if results[scoring][key] != value]
        assert changed
        assert not any("ng-" in key for key in changed)

    out = tmp_path / "graphs"
    predict = ["predict", "--weights", weights, "--boxes", data, "--output", out, "--no-pictures"]
    predict += ["--top-k", "all", "--export", "custom-prediction"]
    assert run(*predict, "--relation-nms") == 0
    assert "ranked with relation NMS at IoU 0.6" in capsys.readouterr().out
    assert json.loads((out / "run.json").read_text())["relation_nms"] == "at IoU 0.6"
    assert run(*predict, "--resume") == 1
    assert "was begun with other relation_nms;" in capsys.readouterr().err

    graphs = read_lines(out / "graphs.jsonl")
    names = json.loads((out / "custom_data_info.json").read_text())["ind_to_predicates"]
    exported = json.loads((out / "custom_prediction.json").read_text())["0"]["rel_labels"]
    listed = [names.index(relation["predicate"]) for relation in graphs[0]["relations"]]
    assert sorted(exported) == sorted(listed)

    score = ["score", "--ground-truth", data, "--task", "predcls", "--json", "--predictions"]
    assert run(*score, out / "graphs.jsonl") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["protocol"]["relation_nms"] == "on, at IoU 0.6, in 5 of 5 records"
    for key in ("R@20", "R@50", "R@100", "A@20"):
        assert report[key] == pytest.approx(results["dlfe"][key])
    del graphs[0]["relation_nms"]
    assert run(*score, write_lines(tmp_path / "mixed.jsonl", graphs)) == 0
    assert "the records differ in relation NMS" in capsys.readouterr().err


def test_it_guides_the_choice_of_auto_and_leaves_the_estimates(trained, boxed_twice, tmp_path):
    weights, data = trained("predcls") / "model_final.pth", str(boxed_twice("val"))
    choices, estimates = [], []
    for is_on in (False, True):
        options = {"objective": "R@20", "opts": ["TEST.RELATION_NMS", is_on], "train_est": True}
        choices.append(fit_scorings(weights, tmp_path / f"{is_on}.pth", data, data, **options))
        state = torch.load(tmp_path / f"{is_on}.pth")["model"]
        estimates.append({key: x for key, x in state.items() if key.endswith("example_sums")})
    assert ["with relation NMS at IoU 0.6" in str(choice) for choice in choices] == [False, True]
    assert choices[0].candidates != choices[1].candidates
    assert sum(sums.any() for sums in estimates[0].values()) >= 2
    torch.testing.assert_close(*estimates)


def test_a_call_turns_it_on_or_off_for_itself():
    def guesses(graph):
        return {triplet[1] for triplet in graph.triplets() if triplet[::2] == ("man", "horse")}

    off, on = SceneGraphPredictor.pretrained(), SceneGraphPredictor.pretrained(relation_nms=True)
    for options in ({}, {"predicates": ["riding", "near", "under"]}):
        graph = off(None, BOXES, LABELS, None, relation_nms=True, **options)
        plain = off(None, BOXES, LABELS, None, **options)
        assert (graph.relation_nms, plain.relation_nms) == ("at IoU 0.6", None)
        assert len(guesses(graph)) == 2
        assert len(guesses(plain)) == 1
        assert on(None, BOXES, LABELS, None, **options) == graph
    # The built-in model's short graph gives way to it, unless that is asked for by name.
    assert len(on(None, BOXES, LABELS).relations) == 20
    assert on(None, BOXES, LABELS, relation_nms=False) == off(None, BOXES, LABELS)
    for options in ({"short": True}, {"graph_constraint": False}):
        assert on(None, BOXES, LABELS, **options) == off(None, BOXES, LABELS, **options)
        with pytest.raises(InputError, match="relation NMS is for neither"):
            off(None, BOXES, LABELS, relation_nms=True, **options)
    with pytest.raises(InputError, match="relation_nms must be true or false"):
        off(None, BOXES, LABELS, relation_nms=0.7)


def test_it_ranks_detected_objects_and_the_pairs_that_pass_the_screen():
    # So lax that the detector leaves several boxes on one object.
    opts = ["MODEL.ROI_HEADS.NMS_THRESH_TEST", 0.9, HEAD + "LATE_NMS_THRESH", 0.9]
    opts += ["TEST.FAST_PAIRS", 60]
    predictor = SceneGraphPredictor.from_checkpoint(
        STORED / "model.pth", opts, fast=True, precision="float32"
    )
    plain, graph = (
        predictor(STORED / "scene.png", top_k=None, relation_nms=x) for x in (False, True)
    )
    assert graph.objects == plain.objects
    assert len(graph.relations) == 60
    before, after = ({(x.subject, x.object): x.score for x in y.relations} for y in (plain, graph))
    assert after.keys() == before.keys()
    assert all(after[pair] <= before[pair] for pair in before)
    assert after != before


@pytest.mark.parametrize("other", ["--short", "--no-graph-constraint"])
def test_predict_refuses_options_that_leave_it_nothing_to_do(other, tmp_path, capsys):
    assert run("predict", tmp_path, "--output", tmp_path / "out", "--relation-nms", other) == 1
    assert f"--relation-nms does nothing for a graph with {other}" in capsys.readouterr().err
