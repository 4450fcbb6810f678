import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sgg_d2.cli import main
from sgg_d2.data.formats.vg150 import VG150
from sgg_d2.errors import InputError
from sgg_d2.evaluation.ground_truth import Benchmark
from sgg_d2.evaluation.scoring import score_predictions
from tests.evaluation.test_recall import FIXTURES, arrays, every_task, images, scored

MAN = {"label": "man", "box": [0, 0, 99, 99]}
HORSE = {"label": "horse", "box": [0, 100, 399, 399]}
HAT = {"label": "hat", "box": [40, 0, 59, 9]}
RIDING, WEARING = (0, "riding", 1), (0, "wearing", 2)


def record(*relations, objects=(MAN, HORSE, HAT), file_name="a.jpg", **fields):
    keys = ("subject", "predicate", "object", "score")
    rows = [dict(zip(keys, row, strict=False)) for row in relations]
    return {"file_name": file_name, "objects": objects, "relations": rows, **fields}


TRUTH = [record(RIDING, WEARING, width=400, height=400)]


def write(path, content):
    is_lines = path.endswith(".jsonl")
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(map(json.dumps, content if is_lines else [content])))
    return path


def score(predictions, truth=TRUTH, task="predcls", open_images=False, **options):
    benchmark = Benchmark(write("truth.jsonl", truth), task, **options)
    path = write("run/graphs.jsonl", predictions)
    return score_predictions(benchmark, path, with_open_images=open_images)


def warns(report, words):
    return any(words in warning for warning in report.warnings)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_records(number, image, task):
    """The ground truth, and a prediction that lists every predicate of every pair."""

    def objects(side):
        columns = image[f"{side}_boxes"].tolist(), image[f"{side}_labels"]
        return [{"box": box, "label": f"c{label}"} for box, label in zip(*columns, strict=True)]

    relations = [(s, f"p{p}", o) for s, o, p in image["gt_relations"].tolist()]
    truth = record(*relations, objects=objects("gt"), file_name=f"{number}.jpg")
    found, scores = objects("gt"), np.ones(len(image["gt_boxes"]))
    if task != "predcls":
        scores = image["pred_scores"].tolist()
        found = [item | {"score": s} for item, s in zip(objects("pred"), scores, strict=True)]
    relations = [
        (s, f"p{p}", o, value * scores[s] * scores[o])
        for (s, o), row in zip(
            image["pred_pairs"].tolist(), image["pred_predicate_scores"].tolist(), strict=True
        )
        for p, value in enumerate(row)
    ]
    return truth, record(*relations, objects=found, file_name=f"{number}.jpg")


@every_task
def test_agrees_with_the_reference(task):
    expected = json.loads((FIXTURES / f"{task}.expected.json").read_text())
    # The reference lets each row of a repeated pair count.
    cases = [image["case"] for image in expected["per_image"]]
    chosen = [
        image for image, case in zip(images(task), cases, strict=True) if case != "repeated_pair"
    ]
    records = [as_records(number, image, task) for number, image in enumerate(chosen)]
    truth, predictions = zip(*records, strict=True)
    unseen = [[f"c{s}", f"p{p}", f"c{o}"] for s, p, o in arrays(task)["zero_shot_triplets"]]
    names = {"classes": [], "predicates": [f"p{p}" for p in range(50)]}
    options = {"zero_shot_list": write("z.json", unseen), "names": write("names.json", names)}
    figures = score(predictions[::-1], truth, task, **options).figures
    recalls = {key: value for key, value in figures.items() if "@" in key}
    reference = scored(task, chosen).compute()
    assert len(recalls) == (24 if task == "sgdet" else 27)
    assert recalls == pytest.approx({key: reference[key] for key in recalls}, abs=1e-9)


def test_box_ap_agrees_with_the_reference():
    no_pairs = {"pred_pairs": np.empty((0, 2)), "pred_predicate_scores": np.empty((0, 50))}
    records = [as_records(n, each | no_pairs, "sgdet") for n, each in enumerate(images("sgdet"))]
    truth, predictions = zip(*records, strict=True)
    expected = json.loads((FIXTURES / "sgdet.expected.json").read_text())["detection"]
    figures = score(predictions, truth, "sgdet").figures
    assert figures["AP50"] == pytest.approx(100 * expected["mAP50_ids_from_1"])


def test_only_listed_triplets_are_candidates():
    figures = score([record((0, "wearing", 1, 0), (0, "wearing", 2, -1))]).figures
    assert (figures["R@100"], figures["ng-R@100"]) == (50, 50)


@pytest.mark.parametrize(
    ("relations", "recall"),
    [
        ([(*RIDING, 0.2), (0, "wearing", 1, 0.3)], 0),
        ([(0, "wearing", 1, 0.2), (*RIDING, 0.3)], 50),
        ([(0, "wearing", 1), RIDING], 0),
        ([RIDING, (0, "wearing", 1)], 50),
    ],
)
def test_only_the_best_predicate_of_a_pair_counts_under_the_constraint(relations, recall):
    report = score([record(*relations)])
    assert (report.figures["R@20"], report.figures["ng-R@20"]) == (recall, 50)
    assert warns(report, "a pair is repeated")


def test_unknown_names_use_up_ranks_and_object_scores_do_not_matter():
    objects = [MAN, HORSE | {"score": 1e-3}, HAT, *[{"label": "elf", "box": [0, 0, 9, 9]}] * 19]
    noise = [(0, "greets", 3 + n, 0.9) for n in range(19)]
    prediction = record(*noise, (*RIDING, 0.5), (*WEARING, 0.4), objects=objects)
    report = score([prediction], [record(RIDING, WEARING, WEARING, WEARING)], "sgdet")
    assert (report.figures["R@20"], report.figures["R@50"]) == (25, 100)
    assert warns(report, "'elf'")
    assert warns(report, "'greets'")


def test_names_match_regardless_of_case_and_spaces():
    truth = [record(RIDING, (0, "Riding ", 1))]
    prediction = record((0, " RIDING", 1), objects=[MAN | {"label": "Man "}, HORSE, HAT])
    assert score([prediction], truth, "sgcls").figures["mR@20"] == 100


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_given_objects_may_come_in_another_order(task):
    objects = [HAT, MAN | {"box": [0, 0, 100, 100]}, HORSE]
    report = score([record((1, "riding", 2), (1, "wearing", 0), objects=objects)], task=task)
    assert (report.figures["R@20"], report.figures["A@20"]) == (100, 100)
    assert not warns(report, "annotated ones")


def test_labels_tell_reordered_objects_on_one_box_apart():
    coat = MAN | {"label": "coat"}
    truth = [record(RIDING, objects=[MAN, HORSE, coat])]
    report = score([record((1, "riding", 2), objects=[coat, MAN, HORSE])], truth, "sgcls")
    assert report.figures["A@20"] == 100
    assert warns(report, "only annotated pairs")


def test_object_accuracy_pools_all_annotated_boxes():
    stray = {"label": "horse", "box": [200, 0, 299, 99]}
    truth = [*TRUTH, record(file_name="b.jpg"), record(objects=[MAN, HAT], file_name="c.jpg")]
    predictions = [
        record(objects=[HAT, MAN | {"label": "elf"}, HORSE]),  # Two of three, in another order.
        record(objects=[stray, MAN], file_name="b.jpg"),  # One of three. c.jpg has none of two.
    ]
    report = score(predictions, truth, "sgcls")
    assert report.figures["accuracy"] == json.loads(report.to_json())["accuracy"] == 100 * 3 / 8
    assert ["accuracy", "37.50"] in map(str.split, report.to_text().splitlines())
    for task in ("predcls", "sgdet"):
        assert "accuracy" not in score(predictions, truth, task).figures


def test_predcls_needs_no_labels_but_does_not_mend_wrong_ones():
    objects = [{"box": MAN["box"]}, HORSE, HAT | {"label": "horse"}]
    report = score([record(RIDING, WEARING, objects=objects)])
    assert report.figures["R@20"] == 50
    assert warns(report, "not the annotated ones")


def test_images_match_by_the_longest_ending():
    names = ["x/1.jpg", "y/1.jpg", "z/2.jpg", "z/3.jpg", "z/4.jpg"]
    predictions = [
        record(RIDING, file_name="../x/1.jpg"),
        record(RIDING, file_name="C:\\data\\y\\1.jpg"),
        record(file_name="1.jpg"),
        record(file_name="other/2.jpg"),  # Its name fits, but a later record fits better.
        record(RIDING, file_name="z/2.jpg"),
        record(RIDING, file_name="3.jpg"),
        record(file_name="5.jpg"),
    ]
    report = score(predictions, [record(RIDING, file_name=name) for name in names])
    assert report.figures["R@20"] == 80
    assert report.counts == {
        "images_scored": 5,
        "images_without_relations": 0,
        "images_without_predictions": 1,
        "images_matched_by_path_ending": 3,
        "predictions_for_unknown_images": 3,
    }
    assert warns(report, "1 of 5 images, whose relations count as missed: z/4.jpg")
    assert warns(report, "several annotated images, so the record is ignored (first at run/")
    assert warns(report, "in 2 records, the image is not in the ground truth")


def test_training_data_gives_the_zero_shot_set_and_the_groups():
    training = write("train.jsonl", [record(RIDING, RIDING, RIDING, *[(1, "wearing", 2)] * 2)])
    report = score([record(WEARING)], training=training)
    assert [report.figures[f"{key}@20"] for key in ("zR", "head-mR", "tail-mR")] == [100, 0, 100]
    assert report.protocol["zero_shot"] == "the triplets that train.jsonl lacks (1)"

    listed = write("z.json", [["Man", "riding", "horse"], ["man", "riding", "yak"]])
    report = score([record(WEARING)], training=training, zero_shot_list=listed)
    assert report.figures["zR@20"] == 0
    assert warns(report, "left out (1)")
    assert not warns(report, "yak")


@pytest.mark.parametrize(
    ("prediction", "task", "words"),
    [
        (record(RIDING, RIDING), "predcls", "a triplet is repeated"),
        (record(RIDING), "predcls", "no scores"),
        (record(RIDING), "predcls", "only annotated pairs"),
        (record(RIDING), "predcls", "fewer than 20 pairs"),
        (record(RIDING), "predcls", "ng- figures only repeat"),
        (record(width=200), "predcls", "image size"),
        (record(objects=[MAN]), "sgcls", "left out"),
        (record(objects=[MAN | {"box": [5, 5, 99, 99]}]), "sgcls", "not the annotated ones"),
        (record(objects=[MAN] * 50), "sgdet", "see the annotations"),
        (record(RIDING, (2, "on", 1), objects=[MAN, HORSE, MAN]), "sgdet", "near-duplicate"),
    ],
)
def test_warns(prediction, task, words):
    assert warns(score([prediction], task=task), words)


@every_task
def test_a_whole_ranking_is_warned_only_of_its_repeated_pairs(task):
    pairs = [(s, o) for s in range(3) for o in range(3) if s != o]
    relations = [(s, name, o, 0.5) for s, o in pairs for name in ("riding", "wearing")]
    [warning] = score([record(*relations)], task=task).warnings
    assert "a pair is repeated" in warning


def test_a_list_that_is_cut_after_its_last_pair_is_warned_of():
    relations = [(s, "riding", o) for s in range(3) for o in range(3) if s != o]
    assert warns(score([record(*relations, WEARING)]), "ng- figures at K >= 20 may be too low")


def test_a_predicate_that_training_lacks_is_missed_and_warned_of():
    report = score([record(RIDING)], training=write("train.jsonl", [record(RIDING)]))
    assert report.figures["R@20"] == 50
    assert warns(report, "count as missed unless the model knows them: 'wearing'")


def test_vg150_warnings():
    names = write("names.json", {"classes": VG150.classes, "predicates": VG150.predicates})
    report = score([record(RIDING, WEARING)], names=names)
    assert report.figures["mR@20"] == 4
    assert report.figures["head-mR@20"] == pytest.approx(200 / 15)
    for words in ("suspiciously high", "26446 images, not 1", "cannot pass 4.0"):
        assert warns(report, words)
    assert not warns(score([record(RIDING)], names=names), "suspiciously high")


def test_open_images_score():
    half_hat = HAT | {"box": [40, 0, 49, 9]}  # IoU 0.5: enough for recall but not for AP.
    truth = [*TRUTH, *(record(RIDING, file_name=name) for name in "bc"), record(file_name="d")]
    predictions = [
        record(
            (0, "on", 1, 0.95),
            (*RIDING, 0.9),
            (3, "riding", 1, 0.8),  # The same relation again.
            (*WEARING, 0.7),
            objects=[MAN, HORSE, half_hat, MAN],
        ),
        record((*RIDING, 0.6), file_name="b"),
        record((0, "on", 1, 0.9), (0, "by", 1, 0.9), (*RIDING, 0.5), file_name="c"),  # The third.
        record((*RIDING, 0.99), file_name="d"),
    ]
    figures = score(predictions, truth, "sgdet", open_images=True).figures
    riding = (1 / 2 + 1 / 2) / 3  # False, true, false, true, and one of three is missed.
    expected = {
        "R@50": 3 / 4,
        "wmAP-rel": 3 * riding / 4,
        "wmAP-phr": (3 * riding + 1) / 4,
        "mAP-rel": riding / 2,
        "mAP-phr": (riding + 1) / 2,
        "score": 0.2 * 0.75 + 0.4 * 0.25 + 0.4 * 0.5,
    }
    assert {key: figures[f"oi-{key}"] / 100 for key in expected} == pytest.approx(expected)


@every_task
def test_open_images_scores_nothing_for_silence_or_tiny_scores(task):
    for predictions in ([record()], [record((*RIDING, 1e-5))]):
        figures = score(predictions, task=task, open_images=True).figures
        assert figures["oi-score"] == 0
        assert math.isnan(figures["zR@20"])


@pytest.mark.parametrize(
    ("predictions", "options", "message"),
    [
        ([record((*RIDING, 1), WEARING)], {}, "line 1: relation 1: has no 'score'"),
        ([record(objects=[{"box": MAN["box"]}])], {"task": "sgdet"}, "line 1: object 0: has no"),
        ([record(), record()], {}, "line 2: is a second record for a.jpg, after .* line 1"),
        ([record(RIDING)], {"open_images": True}, "line 1: its relations have no 'score'"),
        ([], {"truth": TRUTH * 2}, "truth.jsonl: has two records of a.jpg"),
        ([], {"truth": [record()]}, "truth.jsonl: has no relations"),
    ],
)
def test_mistakes_are_located(predictions, options, message):
    with pytest.raises(InputError, match=message):
        score(predictions, **options)


def command(predictions):
    files = write("truth.jsonl", TRUTH), write("graphs.jsonl", predictions)
    return ["score", "--ground-truth", files[0], "--predictions", files[1], "--task", "PredCls"]


def test_the_command_prints_a_table_and_warns_on_standard_error(capsys):
    assert main(command([record(RIDING)])) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[2].split() == ["R", "50.00", "50.00", "50.00"]
    assert "task: predcls" in out
    assert "warning: only annotated pairs" in err


def test_the_command_prints_json_without_torch():
    code = "import sys, sgg_d2.cli; sgg_d2.cli.main(); assert 'torch' not in sys.modules"
    arguments = [sys.executable, "-c", code, *command([record(RIDING)]), "--json"]
    result = json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)
    assert (result["R@20"], result["zR@20"], result["protocol"]["task"]) == (50, None, "predcls")
    assert result["counts"]["images_scored"] == 1
    assert len(result["warnings"]) == 4


@pytest.mark.parametrize("predictions", [[], [record(RIDING, file_name="other.jpg")]])
def test_predictions_for_none_of_the_images_are_refused(predictions):
    with pytest.raises(InputError, match="has no record for any image"):
        score(predictions)
