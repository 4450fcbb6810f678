"""VRD's protocol: worked examples, a naive reference, and published models' predictions."""

import json
import math
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from sgg_d2.cli import main
from sgg_d2.errors import InputError
from sgg_d2.evaluation import VRDBenchmark
from sgg_d2.evaluation.vrd_report import FIGURES
from tests.evaluation.test_scoring import HAT, HORSE, MAN, RIDING, WEARING, record, warns, write

RELATIONSHIP = "relationship-R@50"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def score(predictions, truth, training=None, **options):
    benchmark = VRDBenchmark(write("truth.jsonl", truth), training and write("old.jsonl", training))
    return benchmark.score(write("graphs.jsonl", predictions), **options)


def taken(report, key=RELATIONSHIP):
    return int(report.taken[key].sum())


def man(left, right):
    return {"label": "man", "box": [left, 0, right, 99]}


def test_a_row_annotated_twice_needs_two_triplets():
    truth = [record(RIDING, RIDING)]
    assert [taken(score([record(*[RIDING] * n)], truth)) for n in (1, 2, 3)] == [1, 2, 2]


def test_a_list_that_is_short_only_once_cut_is_warned_of():
    benchmark = VRDBenchmark(write("truth.jsonl", [record(RIDING, WEARING)]), cutoffs=[3])
    file = write("graphs.jsonl", [record(RIDING, (0, "wearing", 1), (1, "riding", 0))])
    whole, cut = (benchmark.score(file, predicates_per_pair=k) for k in (None, 1))
    assert (whole.shortest_cut_list, cut.shortest_cut_list) == (math.inf, 2)
    assert not warns(whole, "too low")
    assert warns(cut, "predict --top-k 3 --predicates-per-pair 1")


def test_a_triplet_takes_the_row_that_it_overlaps_most_even_if_another_needs_it():
    truth = [record((2, "riding", 1), RIDING, objects=[man(0, 99), HORSE, man(30, 129)])]
    # The first man fits both annotated ones, and the second only the one that the first prefers.
    objects = [man(0, 99), HORSE, man(0, 59)]
    assert taken(score([record(RIDING, (2, "riding", 1), objects=objects)], truth)) == 1
    assert taken(score([record((2, "riding", 1), RIDING, objects=objects)], truth)) == 2


@pytest.mark.parametrize(("right", "as_relationship"), [(49, 1), (48, 0)])
def test_half_of_the_pixels_suffice_and_a_phrase_needs_only_the_enclosure(right, as_relationship):
    report = score([record(RIDING, objects=[man(0, right), HORSE])], [record(RIDING)])
    assert (taken(report), taken(report, "phrase-R@50")) == (as_relationship, 1)


def test_recall_is_pooled_and_an_image_without_a_record_is_missed():
    truth = [record(RIDING), record(RIDING, WEARING, (1, "near", 1), file_name="b.jpg")]
    report = score([record(RIDING)], [*truth, record(file_name="empty.jpg")])
    assert report.figures[RELATIONSHIP] == 25
    assert report.totals[RELATIONSHIP].tolist() == [1, 3, 0]
    assert warns(report, "no predictions for 1 of 3 images")


def test_ties_keep_the_listed_order_and_repeats_use_up_ranks():
    listed = [(*RIDING, 0.5)] * 50 + [(*WEARING, 0.5)]
    report = score([record(*listed)], [record(WEARING)])
    assert (taken(report), taken(report, "relationship-R@100")) == (0, 1)


def test_by_rows_a_pair_enters_once_for_each_of_its_rows():
    truth = [record(RIDING, RIDING, (0, "on", 1), WEARING)]
    turned = record((2, "riding", 1), (2, "wearing", 0), objects=[HAT, HORSE, MAN])
    by_pairs, by_rows = (score([turned], truth, by_rows=x) for x in (False, True))
    assert (by_pairs.figures["predicate-R@50"], by_rows.figures["predicate-R@50"]) == (50, 75)
    assert warns(by_pairs, "--by-rows gives that figure")
    assert not warns(by_rows, "by-rows")
    assert warns(score([record(RIDING, RIDING)], truth, by_rows=True), "by rows already")
    with pytest.raises(InputError, match="line 1: lists a pair of objects that is not annotated"):
        score([record((1, "under", 0))], truth, by_rows=True)


def test_figures_without_their_inputs_are_undefined():
    report = score([record(RIDING, (1, "under", 0))], [record(RIDING)])
    defined = {key for key, value in report.figures.items() if not math.isnan(value)}
    assert defined == {f"{kind}-R@{k}" for kind in ("phrase", "relationship") for k in (50, 100)}
    assert all(map(math.isnan, report.estimate("predicate-R@50")))


@pytest.mark.parametrize(
    ("prediction", "options", "words"),
    [
        (record(RIDING, (1, "wearing", 0)), {}, "--top-k 100` lists enough"),
        (record(RIDING), {}, "annotated pairs are left out"),
        (record(RIDING, WEARING), {"predicates_per_pair": 70}, "more than 1 of the 2 predicates"),
        (record((0, "rides", 1)), {}, "annotations lack find nothing but use up ranks: 'rides'"),
        (record((0, "wearing", 1)), {}, "no row is taken"),
        (record(RIDING, WEARING, width=800, height=800), {}, "was the image resized"),
    ],
)
def test_signs_of_a_mistake_are_named(prediction, options, words):
    truth = [record(RIDING, WEARING, width=400, height=400)]
    assert warns(score([prediction], truth, **options), words)
    assert score([record((*RIDING, 1), (*WEARING, 1))], truth).warnings == []


def iou(a, b):
    width, height = (max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]) + 1, 0) for i in (0, 1))
    areas = sum((x2 - x1 + 1) * (y2 - y1 + 1) for x1, y1, x2, y2 in (a, b))
    return width * height / (areas - width * height)


def spelt_out(graph, relation):
    """The three names, the two boxes, and the box around those."""
    a, b = (graph["objects"][relation[end]] for end in ("subject", "object"))
    corners = np.array([a["box"], b["box"]])
    around = [*corners[:, :2].min(axis=0).tolist(), *corners[:, 2:].max(axis=0).tolist()]
    return (a["label"], relation["predicate"], b["label"]), a["box"], b["box"], around


def naive_counts(prediction, truth, seen, figure, per_pair, by_rows):
    def pair(relation):
        return relation["subject"], relation["object"]

    listed, predicates, num_rows = [], {}, Counter(map(pair, truth["relations"]))
    for relation in sorted(prediction["relations"], key=lambda x: -x["score"]):
        of_pair = predicates.setdefault(pair(relation), [])
        is_new = relation["predicate"] not in of_pair
        of_pair += [relation["predicate"]] * is_new
        if relation["predicate"] in of_pair[:per_pair]:
            listed += [relation] * (is_new * num_rows[pair(relation)] if by_rows else 1)
    rows = [spelt_out(truth, x) for x in truth["relations"]]
    rows = [row for row in rows if not (figure.zero_shot and row[0] in seen)]
    total = len(rows)
    for names, a, b, around in (spelt_out(prediction, x) for x in listed[: figure.cutoff]):
        overlaps = {
            at: iou(around, row[3])
            if figure.detection == "phrase"
            else min(iou(a, row[1]), iou(b, row[2]))
            for at, row in enumerate(rows)
            if row[0] == names
        }
        if overlaps and max(overlaps.values()) >= 0.5:
            del rows[max(overlaps, key=overlaps.get)]
    return total - len(rows), total


@pytest.mark.parametrize(("per_pair", "by_rows"), [(None, False), (2, False), (2, True)])
def test_every_count_is_that_of_plain_loops(per_pair, by_rows):
    draw = random.Random(0)

    def objects(count):
        def box():
            return [draw.randrange(start, start + 5) for start in (2, 2, 9, 9)]

        return [{"label": draw.choice("ab"), "box": box()} for _ in range(count)]

    def rows(pairs, count):
        chosen = draw.choices(pairs, k=count) if pairs else []
        return [(a, draw.choice("pqrs"), b, draw.randrange(9)) for a, b in chosen]

    every, truth, predictions = [(a, b) for a in range(7) for b in range(7)], [], []
    for name in (f"{number}.jpg" for number in range(20)):
        annotated, given = rows(every, draw.randrange(40)), objects(7)
        truth.append(record(*annotated, objects=given, file_name=name))
        pairs = [(row[0], row[2]) for row in annotated] if by_rows else every
        listed, found = rows(pairs, draw.randrange(200)), given if by_rows else objects(7)
        predictions.append(record(*listed, objects=found, file_name=name))
    training = record(*rows(every, 10), objects=objects(7), file_name="old.jpg")
    seen = {spelt_out(training, x)[0] for x in training["relations"]}

    report = score(predictions, truth, [training], predicates_per_pair=per_pair, by_rows=by_rows)
    assert (
        0
        < taken(report, "relationship-zR@50")
        < taken(report)
        < taken(report, "relationship-R@100")
    )
    for key, figure in FIGURES.items():
        if by_rows or figure.detection != "predicate":
            images = zip(predictions, truth, strict=True)
            expected = [naive_counts(*x, seen, figure, per_pair, by_rows) for x in images]
            assert list(zip(report.taken[key], report.totals[key], strict=True)) == expected, key


def test_intervals_are_those_of_a_proportion_and_differences_are_paired():
    def right_in_the_first(count):
        listed = [RIDING] * count + [(0, "on", 1)] * (400 - count)
        return [record(row, file_name=f"{number}.jpg") for number, row in enumerate(listed)]

    benchmark = VRDBenchmark(write("truth.jsonl", right_in_the_first(400)))
    half, more = (benchmark.score(write("a.jsonl", right_in_the_first(n))) for n in (200, 240))
    for interval, share in (
        (half.estimate(RELATIONSHIP), 0.5),
        (more.difference(half, RELATIONSHIP), 0.1),
    ):
        reach = 1.96 * math.sqrt(share * (1 - share) / 400)
        assert interval == pytest.approx(100 * (share + np.array([0, -reach, reach])), abs=0.4)
    assert half.difference(half, RELATIONSHIP) == (0, 0, 0)
    with pytest.raises(InputError, match="other images or rows"):
        half.difference(score([record(RIDING)], [record(RIDING)]), RELATIONSHIP)
    with pytest.raises(InputError, match="unknown figure 'R@50'"):
        half.estimate("R@50")


def command(options):
    write("truth.jsonl", [record(RIDING, RIDING, WEARING, (0, "holding", 2))])
    write("old.jsonl", [record(WEARING, file_name="old.jpg")])
    write("graphs.jsonl", [record((*RIDING, 0.9), (*WEARING, 0.8), (0, "holding", 2, 0.1))])
    return f"score --ground-truth truth.jsonl --predictions graphs.jsonl {options}".split()


def test_the_command_gives_rows_beside_percentages(capsys):
    assert main(command("--protocol vrd --training old.jsonl --json")) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result[RELATIONSHIP], result["phrase-zR@100"]) == pytest.approx((75, 200 / 3))
    figure = {"detection": "relationship", "zero_shot": False, "cutoff": 50}
    assert figure | {"taken": 3, "total": 4, "interval": [75, 75]} in result["rows"]
    assert main(command("--protocol VRD --predicates-per-pair 1")) == 0
    assert "predicate-R@50 50.00 50.00 to 50.00 2 4" in " ".join(capsys.readouterr().out.split())


def test_options_of_the_other_protocol_are_refused(capsys):
    for options in ("--protocol vrd --task predcls", ""):
        with pytest.raises(SystemExit):
            main(command(options))
        assert "--task" in capsys.readouterr().err.splitlines()[-1]
    for options, message in (
        ("--task predcls --by-rows", "--by-rows needs --protocol vrd"),
        ("--protocol vrd --open-images", "--open-images needs --task"),
    ):
        assert main(command(options)) == 1
        assert message in capsys.readouterr().err


def test_it_needs_no_torch():
    code = "import sys; from sgg_d2.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, *command("--protocol vrd")], check=True)


@pytest.fixture(scope="module")
def official(real_data):
    folder = real_data / "vrd_official"
    return folder, VRDBenchmark(folder / "original:test", folder / "train.jsonl")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("lu2016_annotated_pairs", {"predicate-R": (3722, 3722), "predicate-zR": (151, 151)}),
        (
            "lu2016_sgdet",
            {
                **{"phrase-R": (1257, 1324), "phrase-zR": (60, 67)},
                **{"relationship-R": (1078, 1143), "relationship-zR": (56, 63)},
            },
        ),
        ("drnet_annotated_pairs", {"predicate-R": (5743, 5923)}),
        ("mfurln_annotated_pairs", {"predicate-R": (4312, 4312)}),
    ],
)
def test_published_predictions_take_the_known_rows(official, name, expected):
    folder, benchmark = official
    report = benchmark.score(folder / "predictions" / f"{name}.jsonl")
    for measure, counts in expected.items():
        assert (taken(report, f"{measure}@50"), taken(report, f"{measure}@100")) == counts
        assert report.totals[f"{measure}@50"].sum() == (1169 if "zR" in measure else 7638)
    assert report.warnings == []
