import gc
import json
import subprocess
import sys
import tempfile
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgg_d2.cli import main
from sgg_d2.errors import InputError
from sgg_d2.evaluation.causes import judge
from sgg_d2.evaluation.diagnosis import diagnose
from sgg_d2.evaluation.ground_truth import Benchmark
from sgg_d2.evaluation.listing import Listing
from sgg_d2.evaluation.scoring import score_predictions
from sgg_d2.evaluation.thresholds import ThresholdCurve
from sgg_d2.structures import SceneGraph
from tests.evaluation.test_recall import every_task
from tests.evaluation.test_scoring import (
    HAT,
    HORSE,
    MAN,
    RIDING,
    TRUTH,
    WEARING,
    record,
    warns,
    write,
)
from tests.properties.strategies import below, quick
from tests.properties.test_metrics import overlap

DOG = {"label": "dog", "box": [200, 0, 299, 99]}
TREE = {"label": "tree", "box": [300, 0, 399, 99]}
# At K = 3, one relation is found and one is missed for each cause.
LABELLED = record(
    RIDING,
    (0, "near", 4),  # box
    (3, "near", 0),  # label
    WEARING,  # predicate
    (2, "on", 0),  # rank
    (1, "near", 2),  # unlisted, and reversed
    objects=[MAN, HORSE, HAT, DOG, TREE],
    width=400,
    height=400,
)
PREDICTED = record(
    (*RIDING, 0.9),
    (0, "holding", 2, 0.8),
    (*WEARING, 0.7),
    (2, "near", 1, 0.6),
    (2, "on", 0, 0.5),
    objects=[MAN, HORSE, HAT, DOG | {"label": "cat"}, TREE | {"box": [370, 0, 399, 99]}],
)
# Ranked right, wrong, right, a tie of right and wrong, and wrong.
CHAIN = record(RIDING, WEARING, (2, "on", 0), (1, "near", 2))
SCORED = record(
    (*RIDING, 0.9),
    (1, "on", 0, 0.8),
    (*WEARING, 0.7),
    (2, "on", 0, 0.5),
    (2, "on", 1, 0.5),
    (1, "on", 2, 0.1),
)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def diagnosed(truth, predictions, task="predcls", cutoff=20, **options):
    benchmark = Benchmark(write("truth.jsonl", truth), task, cutoffs=[cutoff])
    return diagnose(benchmark, write("graphs.jsonl", predictions), **options)


def command(truth, predictions, *options):
    files = write("truth.jsonl", truth), write("graphs.jsonl", predictions)
    return ["score", "--ground-truth", files[0], "--predictions", files[1], *options]


def test_a_miss_of_each_cause():
    diagnosis = diagnosed([LABELLED], [PREDICTED], "sgdet", 3)
    [(_, verdicts)] = diagnosis.worst
    causes = [outcome.cause for outcome in verdicts.outcomes]
    assert causes == ["found", "box", "label", "predicate", "rank", "unlisted"]
    assert diagnosis.causes == dict.fromkeys(causes[1:], 1)
    assert diagnosis.confusions == [
        ("wearing", "holding", False, 1, 0),
        ("near", "near", True, 1, 0),
    ]
    assert diagnosis.stated == pytest.approx((None, 100 / 3, 100 / 6, 3, 1))
    rows = {row.predicate: row[1:-1] for row in diagnosis.by_predicate}
    assert (rows["near"], rows["riding"]) == ((3, 0, 0, 0, 1, 0, 0), (1, 1, 100, 100, 1, 1, 100))
    assert rows["holding"] == pytest.approx((0, 0, np.nan, np.nan, 1, 0, 0), nan_ok=True)


def test_two_labels_of_one_pair_and_a_mutual_relation():
    truth = record(RIDING, (0, "on", 1), (0, "near", 2), (2, "near", 0))
    diagnosis = diagnosed([truth], [record(RIDING, (2, "near", 0))])
    assert diagnosis.confusions == [("on", "riding", False, 1, 1)]


def test_one_box_for_two_objects_is_a_miss_of_the_box():
    truth = record((0, "near", 1), objects=[MAN, MAN | {"box": [5, 0, 104, 99]}])
    assert diagnosed([truth], [record(objects=[MAN])], "sgdet").causes["box"] == 1


def test_an_image_without_a_record_is_unlisted_and_one_without_labels_lowers_precision():
    truth = [*TRUTH, record(RIDING, file_name="b.jpg"), record(file_name="c.jpg")]
    predictions = [record(RIDING, WEARING), record(RIDING, file_name="c.jpg")]
    diagnosis = diagnosed(truth, predictions, "sgdet")
    assert +Counter(diagnosis.causes) == {"unlisted": 1}
    assert diagnosis.stated == pytest.approx((None, 200 / 3, 50, 3, 2))
    assert (diagnosis.worst, diagnosis.curve) == ([], [])


def test_the_worst_images_have_both_many_misses_and_a_low_recall():
    labels = {"a": [RIDING], "b": [RIDING, WEARING], "c": [WEARING], "d": [WEARING] * 2}
    labels |= {"e": [RIDING, *[WEARING] * 3], "f": [*[RIDING] * 9, *[WEARING] * 3]}
    truth = [record(*rows, file_name=name) for name, rows in labels.items()]
    predictions = [record(RIDING, file_name=name) for name in labels]
    for count, expected in ((9, "edcfb"), (2, "ed")):
        worst = diagnosed(truth, predictions, num_worst=count).worst
        assert [Path(labelled["file_name"]).name for labelled, _ in worst] == list(expected)


def random_records(seed, task):
    """Few names, boxes that often overlap and scores that often tie."""
    random = np.random.default_rng(seed)

    def objects(count):
        corners = random.integers(2, 6, size=(count, 2))
        boxes = np.hstack([corners, corners + random.integers(3, 7, size=(count, 2))]).tolist()
        return [{"box": box, "label": f"c{random.integers(2)}"} for box in boxes]

    def relations(count, most):
        rows = random.integers([count, 3, count, 9], size=(random.integers(*most), 4)).tolist()
        return [(s, f"p{p}", o, score / 8) for s, p, o, score in rows if s != o]

    for name in "abc":
        labelled, found = objects(5), objects(5)
        if task != "sgdet":
            kept = ["box", "label"] if task == "predcls" else ["box"]
            found = [
                a | {key: b[key] for key in kept} for a, b in zip(found, labelled, strict=True)
            ]
        truth = [(0, "p0", 1), *(row[:3] for row in relations(5, (8,)))]
        yield (
            record(*truth, objects=labelled, file_name=name),
            record(*relations(5, (40,)), objects=found, file_name=name),
        )


def naive_outcomes(truth, prediction, cutoff, min_score):
    """Yields the predicate and the outcome of each labelled relation, and of each stated one."""
    best = {}
    for row in sorted(prediction["relations"], key=lambda row: -row["score"]):
        best.setdefault((row["subject"], row["object"]), row)
    stated = [row for row in best.values() if row["score"] >= min_score][:cutoff]
    pairs = [{"subject": s, "object": o} for s in range(5) for o in range(5) if s != o]
    ious = [[overlap(a["box"], b["box"]) for b in truth["objects"]] for a in prediction["objects"]]

    def boxes_fit(mine, theirs):
        return all(ious[mine[end]][theirs[end]] >= 0.5 for end in ("subject", "object"))

    def objects_fit(mine, theirs):
        return boxes_fit(mine, theirs) and all(
            prediction["objects"][mine[end]]["label"] == truth["objects"][theirs[end]]["label"]
            for end in ("subject", "object")
        )

    def fits(mine, theirs):
        return objects_fit(mine, theirs) and mine["predicate"] == theirs["predicate"]

    steps = {
        "found": (fits, stated),
        "rank": (fits, best.values()),
        "predicate": (objects_fit, best.values()),
        "unlisted": (objects_fit, pairs),
        "label": (boxes_fit, pairs),
    }
    for theirs in truth["relations"]:
        met = (name for name, (fit, rows) in steps.items() if any(fit(x, theirs) for x in rows))
        yield theirs["predicate"], next(met, "box")
    for mine in stated:
        is_right = any(fits(mine, theirs) for theirs in truth["relations"])
        yield mine["predicate"], "right" if is_right else "wrong"


@every_task
@quick(25)
@given(below(2**16), st.sampled_from([1, 4, 20]), st.sampled_from([0, 0.5]))
def test_outcomes_agree_with_the_metric_and_with_plain_loops(task, seed, cutoff, min_score):
    truth, predictions = zip(*random_records(seed, task), strict=True)
    kept = [
        x | {"relations": [row for row in x["relations"] if row["score"] >= min_score]}
        for x in predictions
    ]
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(write(f"{folder}/truth.jsonl", truth), task, cutoffs=[cutoff])
        diagnosis = diagnose(
            benchmark, write(f"{folder}/a.jsonl", predictions), min_score=min_score
        )
        figures = score_predictions(benchmark, write(f"{folder}/b.jsonl", kept)).figures
    assert diagnosis.figures == pytest.approx(figures, nan_ok=True, abs=0, rel=0)

    by_image = [
        list(naive_outcomes(*pair, cutoff, min_score))
        for pair in zip(truth, predictions, strict=True)
    ]
    counted = Counter()
    for row in diagnosis.by_predicate:
        assert row.found + sum(row.causes.values()) == row.labelled
        counts = row.causes | {"found": row.found, "right": row.right}
        counts["wrong"] = row.predicted - row.right
        counted += {(row.predicate, name): count for name, count in counts.items()}
    assert counted == sum(map(Counter, by_image), Counter())
    confused = sum(row.misses for row in diagnosis.confusions if not row.reversed)
    assert confused == diagnosis.causes["predicate"]
    missed = sum(1 - x.num_found / len(x.outcomes) for _, x in diagnosis.worst)
    assert 100 - 100 * missed / 3 == pytest.approx(figures[f"R@{cutoff}"], abs=1e-9)
    for point in [x for x in diagnosis.curve if x.min_score >= min_score][:1]:
        assert point[1:] == pytest.approx(diagnosis.stated[1:])


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (0.5, (0.1, 50, 75, 6, 3)),
        (0.6, (0.5, 60, 75, 5, 3)),  # Though precision is 50% at the higher threshold 0.8.
        (0.75, (0.9, 100, 25, 1, 1)),  # The first four would do, but no threshold splits the tie.
    ],
)
def test_the_lowest_threshold_that_reaches_a_precision(target, expected):
    diagnosis = diagnosed([CHAIN], [SCORED], target_precision=target)
    assert diagnosis.fitted == expected
    assert warns(diagnosis, "fewer than 100 relations")
    assert diagnosed([CHAIN], [SCORED], min_score=expected[0]).stated == expected


def test_a_precision_that_is_out_of_reach(capsys):
    arguments = command([record(WEARING)], [SCORED], "--task=predcls", "--target-precision=0.5")
    assert main(arguments) == 0
    assert capsys.readouterr().out.splitlines()[-1] == (
        "No threshold reaches a precision of 50% at K = 20. The nearest is --min-score 0.7: "
        "precision 33.33 (1 of 3 relations), R@20 100.00."
    )
    main([*arguments, "--json"])
    assert json.loads(capsys.readouterr().out)["diagnosis"]["fitted"] is None


def test_a_curve_with_few_thresholds_is_exact_at_those():
    benchmark = Benchmark(write("truth.jsonl", [CHAIN]), "predcls")
    whole, thinned = ThresholdCurve(20), ThresholdCurve(20, max_thresholds=30)
    for scores in np.random.default_rng(0).random((40, 6)).tolist():
        rows = [x | {"score": y} for x, y in zip(SCORED["relations"], scores, strict=True)]
        graph = SceneGraph.from_dict(SCORED | {"objects": [MAN, HORSE, HAT], "relations": rows})
        image = Listing.of(graph, benchmark.records[0], benchmark.vocabulary, benchmark.task)
        for curve in (whole, thinned):
            curve.add(judge(image, 20))
    exact, points = {point.min_score: point for point in whole.points()}, thinned.points()
    assert (len(exact), points[0].predicted) == (240, 240)
    assert 30 <= len(points) < 40
    assert np.array(points) == pytest.approx(np.array([exact[x.min_score] for x in points]))


def test_what_is_kept_does_not_grow_with_the_images():
    def kept_of(count):
        truth, predictions = (
            [x | {"file_name": str(n)} for n in range(count)] for x in (CHAIN, SCORED)
        )
        benchmark = Benchmark(write("truth.jsonl", truth), "predcls")
        tracemalloc.start()
        diagnosis = diagnose(benchmark, write("graphs.jsonl", predictions), num_worst=10)
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(diagnosis.worst) == 10
        return held

    assert kept_of(10) * 1.5 > kept_of(100)


def test_the_json_gains_one_key_and_only_when_asked(capsys):
    arguments = command([LABELLED], [PREDICTED], "--ta=sgdet", "--json", "--cutoffs", "3", "1")
    main(arguments)
    plain = json.loads(capsys.readouterr().out)
    main([*arguments, "--report", "page"])
    full = json.loads(capsys.readouterr().out)
    diagnosis = full.pop("diagnosis")
    assert "lower bound" in full["protocol"].pop("precision")
    assert full == plain
    assert (diagnosis["cutoff"], diagnosis["right"], diagnosis["causes"]["rank"]) == (3, 1, 1)
    assert diagnosis["by_predicate"][-1]["recall"] is None
    assert diagnosis["confusions"][0]["predicted"] == "holding"


def test_a_threshold_is_not_taken_for_a_short_list():
    diagnosis = diagnosed([CHAIN], [SCORED], min_score=5)
    assert not warns(diagnosis, "fewer than")
    assert "precision: undefined (0 of 0 relations)" in diagnosis.to_text()


def test_the_report_needs_no_torch_and_replaces_only_its_own_page(capsys):
    arguments = command([CHAIN], [SCORED], "--task=predcls", "--report=page")
    code = "import sys, sgg_d2.cli; sgg_d2.cli.main(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, check=True)
    assert main([*arguments, "--cutoffs=7"]) == 0
    assert "K = 7" in Path("page/index.html").read_text(encoding="utf-8")

    Path("index.html").write_text("mine")
    assert main([*arguments, "--report=."]) == 1
    assert "not written by sgg-d2" in capsys.readouterr().err
    assert Path("index.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--protocol vrd --report page", "--report needs --task"),
        ("--protocol vrd --min-score 0", "--min-score needs --task"),
        ("--task predcls --worst 3", "--worst needs --report"),
        ("--task predcls --target-precision 80", "such as 0.8, not 80"),
        ("--task predcls --target-precision nan", "such as 0.8, not nan"),
        ("--task predcls --min-score nan", "the lowest score must be"),
        ("--task predcls --min-score 0", "line 1: its relations have no 'score'"),
        ("--task predcls --target-precision 1", "line 1: its relations have no 'score'"),
    ],
)
def test_mistakes(options, message, capsys):
    assert main(command(TRUTH, TRUTH, *options.split())) == 1
    assert message in capsys.readouterr().err


def test_the_cutoff_is_one_of_the_benchmarks():
    with pytest.raises(InputError, match=r"one of \(20, 50, 100\), not 5"):
        diagnose(Benchmark(write("truth.jsonl", TRUTH), "predcls"), "truth.jsonl", cutoff=5)
