"""`predict --given-pairs` and `--predicates-per-pair`, on records without images or sizes."""

import json
from collections import Counter

import pytest

from sgg_d2.cli import main
from tests.support import RIDER, read_lines, write_image, write_lines

OBJECTS = [{"label": label, "box": box} for label, box in RIDER.items()]


def record(name, *pairs, objects=OBJECTS, **relation):
    relations = [{"subject": a, "object": b, **relation} for a, b in pairs]
    return {"file_name": name, "objects": objects, "relations": relations}


RECORDS = [
    record("a.png", (0, 1), (0, 2), (0, 1), (3, 3)),
    record("b.png", (2, 0), predicate="unheard of"),
    record("c.png"),
    record("d.png", objects=[]),
]


@pytest.fixture
def predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(options, records=RECORDS):
        write_lines(tmp_path / "boxes.jsonl", records)
        return main(["predict", "--boxes", "boxes.jsonl", "--output", "out", *options.split()])

    return run


def listed_pairs(folder):
    graphs = read_lines(folder / "out" / "graphs.jsonl")
    return [Counter((x["subject"], x["object"]) for x in graph["relations"]) for graph in graphs]


@pytest.mark.parametrize(("options", "count"), [("--fast", 1), ("--predicates-per-pair 9", 9)])
def test_every_named_pair_is_listed_and_no_other(predict, tmp_path, options, count):
    assert predict(f"--given-pairs --no-pictures {options}") == 0
    expected = [[(0, 1), (0, 2), (3, 3)], [(2, 0)], [], []]
    assert listed_pairs(tmp_path) == [dict.fromkeys(pairs, count) for pairs in expected]


def test_such_a_graph_can_be_drawn_and_exported(predict, tmp_path):
    write_image(tmp_path / "a.png", 400, 300)
    assert predict("--given-pairs --export custom-prediction", RECORDS[:1]) == 0
    exported = json.loads((tmp_path / "out" / "custom_prediction.json").read_text())["0"]
    assert sorted(exported["rel_pairs"]) == [[0, 1], [0, 2], [3, 3]]
    assert (tmp_path / "out" / "pictures" / "a.png").is_file()


def test_pairs_follow_their_boxes_past_a_threshold(predict, tmp_path):
    objects = [x | {"score": 0.1 if x["label"] == "horse" else 0.9} for x in OBJECTS]
    records = [record("a.png", (0, 1), (0, 2), objects=objects)]
    assert predict("--given-pairs --no-pictures --min-box-score 0.5", records) == 0
    (graph,) = read_lines(tmp_path / "out" / "graphs.jsonl")
    assert [(x["subject"], x["predicate"], x["object"]) for x in graph["relations"]] == [
        (0, "wearing", 1)
    ]


def test_a_run_resumes_only_with_the_same_pairs(predict, tmp_path, capsys):
    options, graphs = "--no-pictures --given-pairs --resume", tmp_path / "out" / "graphs.jsonl"
    assert predict(options) == 0
    whole = graphs.read_text()
    graphs.write_text(whole.splitlines(keepends=True)[0])
    assert predict(options) == 0
    assert graphs.read_text() == whole
    assert predict(options, [record("a.png", (1, 0)), *RECORDS[1:]]) == 1
    assert "begun with other given pairs" in capsys.readouterr().err
    assert predict(f"{options} --predicates-per-pair 2") == 1
    assert "predicates_per_pair" in capsys.readouterr().err


def test_a_run_from_before_these_options_resumes(predict, tmp_path):
    assert predict("--no-pictures", RECORDS[1:]) == 0
    run = tmp_path / "out" / "run.json"
    settings = json.loads(run.read_text())
    del settings["given pairs"], settings["predicates_per_pair"]
    run.write_text(json.dumps(settings))
    assert predict("--no-pictures --resume --predicates-per-pair 1", RECORDS[1:]) == 0


def test_a_file_that_names_no_pair_gets_a_warning(predict, capsys):
    assert predict("--given-pairs --no-pictures", RECORDS[2:]) == 0
    assert "No record's relations name a pair" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--given-pairs", "--given-pairs needs --boxes"),
        ("--predicates-per-pair 1 --no-graph-constraint", "which --no-graph-constraint lifts"),
        ("--predicates-per-pair 2 --short", "--short lists one predicate a pair"),
        ("--predicates-per-pair 2 --relation-nms", "a graph with --predicates-per-pair 2"),
    ],
)
def test_options_that_disagree_are_refused(tmp_path, capsys, options, message):
    assert main(["predict", "--output", str(tmp_path), *options.split()]) == 1
    assert message in capsys.readouterr().err
