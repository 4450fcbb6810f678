import random
import subprocess
import sys

import numpy as np
import pytest

from sgg_d2.audit import audit_labels, read_labels
from sgg_d2.audit.doubts import Opinion
from sgg_d2.audit.model import ModelJudge
from sgg_d2.audit.report import as_dict
from sgg_d2.audit.runs import Run
from sgg_d2.audit.suspects import _is_borne_out
from sgg_d2.checkpoint import BUILT_IN_WEIGHTS
from sgg_d2.data.formats import open_dataset
from tests.audit.scenes import (
    as_json,
    audit_of,
    command,
    exchange,
    labels_of,
    places,
    rename,
    scenes,
    write_splits,
)
from tests.support import read_lines, write_lines


def ends(result):
    return sorted((x["first"], x["last"], *sorted(x["predicates"])) for x in result["runs"])


def test_a_run_is_found_across_splits_in_the_order_in_which_people_count(tmp_path, capsys):
    records = scenes(300)
    wrong = exchange(records[85:115])
    result = as_json(capsys, write_splits(tmp_path, records))
    numbers = [int(name[:-4]) for name, _ in wrong]
    assert ends(result) == [(f"{min(numbers)}.jpg", f"{max(numbers)}.jpg", "above", "below")]
    assert result["runs"][0]["splits"] == ["train", "test"]
    assert places(result["suspects"][: len(wrong)]) == wrong
    for suspect in result["suspects"]:
        record = read_lines(tmp_path / f"{suspect['split']}.jsonl")[suspect["record"]]
        relation = record["relations"][suspect["relation"]]
        assert relation.items() <= suspect.items()
        assert suspect["subject_label"] == record["objects"][relation["subject"]]["label"]


def test_runs_are_found_although_they_hold_most_labels_of_a_rare_predicate(tmp_path):
    records, rng = scenes(1000), random.Random(0)
    for record in records:
        kept = [x for x in record["relations"] if x["predicate"] != "below" or rng.random() < 0.1]
        record["relations"] = kept
    exchange(records[100:220] + records[600:720])
    found = sorted((run.first, run.last) for run in audit_of(tmp_path, records).runs)
    assert np.array(found) == pytest.approx(np.array([(100, 219), (600, 719)]), abs=5)


def test_a_run_is_found_in_the_order_of_records_whose_names_are_random(tmp_path):
    records, rng = scenes(), random.Random(0)
    for record in records:
        record["file_name"] = f"{rng.getrandbits(32):x}.jpg"
    wrong = exchange(records[:20], "left of", "right of")
    result = as_dict(audit_of(tmp_path, records))
    assert [run["order"] for run in result["runs"]] == ["record"]
    assert places(x for x in result["suspects"] if x["kind"] == "run") == wrong


def test_a_run_is_found_although_it_has_half_the_labels_of_a_rare_predicate(tmp_path):
    records, rng = scenes(500), random.Random(0)
    for record in records:
        kept = [x for x in record["relations"] if x["predicate"] != "below" or rng.random() < 0.15]
        record["relations"] = kept
    wrong = exchange(records[175:225])
    result = as_dict(audit_of(tmp_path, records))
    assert places(x for x in result["suspects"] if x["kind"] == "run") == wrong


def test_scattered_mistakes_come_first_and_make_no_run(tmp_path):
    records = scenes(300)
    wrong = exchange(random.Random(0).sample(records, 30))
    result = as_dict(audit_of(tmp_path, records))
    first = result["suspects"][: len(wrong)]
    assert result["runs"] == []
    assert len(places(first) & wrong) >= 0.9 * len(wrong)
    assert {first[0]["predicate"], first[0]["new_predicate"]} == {"above", "below"}


def test_right_labels_raise_no_alarm(tmp_path):
    audit = audit_of(tmp_path, scenes())
    assert (audit.runs, audit.contradictions, audit.suspects, audit.notes) == ([], [], [], [])
    assert set(audit.one_way) == {"above", "below", "left of", "right of"}
    assert sorted(map(sorted, audit.opposites)) == [["above", "below"], ["left of", "right of"]]


def test_labels_that_no_layout_explains_are_not_ranked(tmp_path):
    records, rng = scenes(), random.Random(0)
    for record in records:
        for relation in record["relations"]:
            relation["predicate"] = rng.choice(["likes", "knows", "owns"])
    audit = audit_of(tmp_path, records)
    assert (audit.runs, audit.suspects) == ([], [])
    assert "cannot judge" in audit.notes[0]


def test_of_two_contradictory_labels_the_wrong_one_is_to_go(tmp_path):
    records = scenes()
    low, high = {"label": "cup", "box": [0, 150, 50, 200]}, {"label": "cup", "box": [0, 0, 50, 50]}
    true = {"subject": 0, "predicate": "below", "object": 1}
    records[7] |= {"objects": [low, high], "relations": [true | {"subject": 1, "object": 0}, true]}
    records[9] |= {"objects": [low, high], "relations": [true, true | {"predicate": "above"}, true]}
    result = as_dict(audit_of(tmp_path, records))
    found = {(x["file_name"], x["relation"], x["kind"], x["fix"]) for x in result["suspects"]}
    assert found == {("7.jpg", 0, "both ways", "remove"), ("9.jpg", 1, "opposites", "remove")}
    assert len(result["contradictions"]) == 2


def test_the_names_of_predicates_make_no_difference(tmp_path):
    def outcome():
        audit = audit_of(tmp_path, records)
        return [(x.first, x.last) for x in audit.runs], [(x.row, x.score) for x in audit.suspects]

    records = scenes()
    exchange(records[50:70] + records[150:152])
    before = outcome()
    rename(records, {"above": "zq", "below": "ab", "left of": "k", "right of": "7", "near": "on"})
    assert outcome() == before
    assert all(before)


@pytest.mark.parametrize("relations", [3, 0])
def test_a_tiny_set_is_said_to_be_too_small(tmp_path, capsys, relations):
    records = [x | {"relations": x["relations"][:relations]} for x in scenes(5)]
    assert command(write_splits(tmp_path, records), "--report", tmp_path / "out") == 0
    assert "too small" in capsys.readouterr().out
    assert "too small" in (tmp_path / "out" / "index.html").read_text()


@pytest.mark.filterwarnings("error")
def test_odd_objects_and_relations_are_taken_as_they_are(tmp_path):
    records = scenes()
    records[0]["objects"][:2] = [{"box": [5, 5, 5, 5]}] * 2
    records[1]["relations"].append({"subject": 0, "predicate": "left of", "object": 0})
    records[2]["relations"].append({"subject": 0, "predicate": "unique", "object": 3})
    records[3] |= {"objects": [], "relations": []}
    audit = audit_of(tmp_path, records)
    assert audit.contradictions == []
    assert "'unique'" in audit.notes[0]


def test_torch_is_not_imported(tmp_path):
    arguments = ["data", "audit", str(write_splits(tmp_path, scenes(40))), "--report", "out"]
    code = f"import sys, sgg_d2.cli as c; sys.exit(c.main({arguments}) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_a_model_judges_a_set_that_is_too_small_to_judge_itself(tmp_path, capsys):
    objects = [
        {"box": [0, 0, 9, 9]},
        {"label": "person", "box": [100, 50, 200, 400]},
        {"label": "hat", "box": [120, 50, 180, 90]},
        {"label": "horse", "box": [20, 200, 400, 480]},
    ]
    triples = [
        (1, "wearing", 2),
        (1, "riding", 3),
        (3, "wearing", 1),
        (1, "zorks", 0),
        (1, "on", 1),
    ]
    relations = [dict(zip(("subject", "predicate", "object"), x, strict=True)) for x in triples]
    write_lines(
        tmp_path / "a.jsonl", [{"file_name": "a.jpg", "objects": objects, "relations": relations}]
    )
    result = as_json(capsys, tmp_path / "a.jsonl", "--weights", BUILT_IN_WEIGHTS)
    assert [(x["relation"], x["kind"]) for x in result["suspects"]] == [(2, "model")]


def test_a_model_that_can_judge_nothing_says_why(tmp_path, capsys, request):
    weights = request.config.rootpath / "tests" / "compatibility" / "version_1" / "model.pth"
    assert command(write_splits(tmp_path, scenes(4)), "--weights", weights) == 1
    assert "can judge no relation; it does not know" in capsys.readouterr().err


def test_a_model_clears_no_suspect(tmp_path):
    records = scenes(80)
    exchange(records[::20])
    labels = labels_of(tmp_path, records)
    alone = {suspect.row for suspect in audit_labels(labels).suspects}
    both = {suspect.row for suspect in audit_labels(labels, ModelJudge(BUILT_IN_WEIGHTS)).suspects}
    assert alone
    assert alone <= both


def test_the_reversed_batches_of_the_robot_are_named(real_data, capsys):
    result = as_json(capsys, real_data / "spot_robot")
    assert ends(result) == [
        ("images/000600.jpg", "images/000699.jpg", "behind", "in front of"),
        ("images/000800.jpg", "images/000842.jpg", "behind", "in front of"),
    ]
    doubtful = {*range(400, 450), *range(600, 700), *range(800, 843)}
    assert sum(int(x["file_name"][-10:-4]) in doubtful for x in result["suspects"][:100]) >= 70


@pytest.mark.slow
def test_an_exchange_in_a_tenth_of_vrd_is_named(real_data, tmp_path):
    records = read_lines(real_data / "vrd_official" / "train.jsonl")[:2000]
    wrong = exchange(records[1100:1300], "on", "under")
    write_lines(tmp_path / "vrd.jsonl", records)
    result = as_dict(audit_labels(read_labels(open_dataset(tmp_path / "vrd.jsonl"))))
    assert [sorted(run["predicates"]) for run in result["runs"]] == [["on", "under"]]
    assert len(places(result["suspects"][:100]) & wrong) >= 70


def test_a_run_falls_if_one_of_its_predicates_fits_no_better_than_any():
    run = Run("path", 0, 3, (0, 1), np.arange(4), 1.0)
    exchanged, fits = np.array([0, 0, 1, 1]), np.array([[2, -3], [2, -3], [-3, 1], [-3, 1.0]])
    assert _is_borne_out(run, Opinion(exchanged, fits, fits))
    assert not _is_borne_out(run, Opinion(exchanged, fits - 1.5, fits))
