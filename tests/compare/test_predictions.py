"""`compare --predictions`: files of any model in the tables, and what makes those a paper's."""

import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sgg_d2.cli import build_parser, main
from sgg_d2.compare import Layout
from sgg_d2.compare.by_predicate import difference_figures
from sgg_d2.compare.cells import Cell, best_of
from sgg_d2.compare.resampling import PredicateRecall
from sgg_d2.compare.tables import Row
from tests.compare.test_compare import compare, read_csv
from tests.support import read_lines, write_lines

OBJECTS = [{"label": x, "box": [20 * at, 0, 20 * at + 9, 9]} for at, x in enumerate("abc")]
PREDICATES = "on", "near", "$x^{$"
PAIRS = [(s, o) for s in range(3) for o in range(3) if s != o]
AWKWARD = r"a_b%c&d#e$f{g}h~i^j\k$"


def record(number, triplets):
    relations = [{"subject": s, "predicate": p, "object": o} for s, o, p in triplets]
    return {"file_name": f"{number}.png", "objects": OBJECTS, "relations": relations}


def annotated(number):
    """Of eight images all have "on", the even ones "near", and the first the third predicate."""
    return [(0, 1, "on"), (1, 2, "near"), (2, 0, PREDICATES[2])][
        : 1 + (number % 2 == 0) + (number == 0)
    ]


def ranking(first):
    """All 18 triplets, starting with these."""
    return list(dict.fromkeys([*first, *((s, o, p) for p in PREDICATES for s, o in PAIRS)]))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def write(name, triplets_of, numbers=range(8)):
        write_lines(folder / f"{name}.jsonl", [record(at, triplets_of(at)) for at in numbers])

    write("test", annotated)
    write("train", lambda _: [(0, 1, "on"), (1, 0, "on"), (2, 1, "near")], range(8, 10))
    write("on", lambda _: ranking([]))
    write("perfect", lambda at: ranking(annotated(at)))
    write("half", lambda at: ranking(annotated(at) if at < 4 else [(0, 1, "near")]))
    write("short", lambda at: ranking(annotated(at))[:3])
    write("single", lambda _: ranking([])[:6])
    write("given", lambda at: [(s, o, x) for s, o, p in annotated(at) for x in (p, "on", "near")])
    half = read_lines(folder / "half.jsonl")
    write_lines(folder / "shuffled.jsonl", [half[at] for at in (5, 0, 7, 2, 1, 6, 3, 4)])
    write_lines(folder / "partial.jsonl", half[1:])
    return folder


@pytest.fixture
def run(files, tmp_path, monkeypatch):
    """Compares files of `files`, and gives the lines of table.csv by model and metric."""
    monkeypatch.chdir(files)

    def run(*predictions, options="--task predcls --no-figures"):
        arguments = "--test", "test.jsonl", "--resamples", 200, *options.split()
        assert compare(tmp_path, "--predictions", *predictions, *arguments) == 0
        return {(x["model"], x["metric"]): x for x in read_csv(tmp_path / "table.csv")}

    return run


@pytest.mark.parametrize("protocol", ["--task predcls", "--task sgdet", "--protocol vrd"])
def test_the_figures_and_warnings_are_those_of_score(protocol, run, tmp_path, capsys):
    options = f"{protocol} --training train.jsonl --cutoffs 1 2 7"
    lines = run("partial.jsonl", options=f"{options} --no-figures")
    logged = capsys.readouterr().err
    scoring = "score --json --ground-truth test.jsonl --predictions partial.jsonl"
    assert main(f"{scoring} {options}".split()) == 0
    report = json.loads(capsys.readouterr().out)
    recalls = [key for key in report if re.search("[RF]@", key) and report[key] is not None]
    assert len(recalls) >= 12
    for key in recalls:
        assert float(lines["partial", key]["value"]) == float(f"{report[key]:.6g}")
    assert any("no predictions for 1 of 8" in warning for warning in report["warnings"])
    for warning in report["warnings"]:
        assert warning in logged
        assert warning in (tmp_path / "score_warnings.txt").read_text()


def test_images_are_paired_by_name_and_not_by_order(run):
    lines = run("half.jsonl", "shuffled.jsonl")
    for metric in ("R@20", "mR@20"):
        line = lines["shuffled", metric]
        assert float(line["margin"]) > 10
        assert float(line["difference_margin"]) == pytest.approx(0, abs=1e-4)


def test_seeds_are_averaged_and_every_format_says_what_its_plus_minus_is(run, tmp_path):
    models = "ours=perfect.jsonl", "ours=half.jsonl", "on.jsonl"
    # "half" finds all relations in four images, and none in the other four.
    spread = statistics.stdev([100, 50])
    line = run(*models, options="--task predcls --no-figures --plus-minus seeds")["ours", "R@20"]
    assert (line["runs"], float(line["value"])) == ("2", 75)
    assert float(line["plus_minus"]) == pytest.approx(spread, abs=1e-3)
    assert line["plus_minus_is"] == "standard deviation over seeds"
    for name in ("table.txt", "table.md", "table.tex", "predictors.md"):
        text = (tmp_path / name).read_text()
        assert "standard deviation over seeds (n = 2)" in text
        assert f"{spread:.1f}" in text

    line = run(*models, options="--task predcls --no-figures --plus-minus images")["ours", "R@20"]
    # The mean of the seeds is 100 on four images and 50 on four.
    assert float(line["plus_minus"]) == pytest.approx(1.96 * 25 / 8**0.5, rel=0.15)
    for name in ("table.txt", "table.md", "table.tex", "predictors.md"):
        text = (tmp_path / name).read_text()
        assert "bootstrap interval over the test images, not the spread of seeds" in text
        assert f"{spread:.1f}" not in text


def test_the_best_is_marked_and_latex_is_escaped(run, tmp_path):
    options = "--task predcls --no-figures --metrics R --cutoffs 20"
    lines = run("on.jsonl", f"{AWKWARD}=perfect.jsonl", options=options)
    assert [lines[model, "R@20"]["best"] for model in ("on", AWKWARD)] == ["0", "1"]
    assert re.findall(r"\*[\d.]+", (tmp_path / "table.txt").read_text()) == ["*100.0"]
    assert re.findall(r"\*\*[\d.]+\*\*", (tmp_path / "table.md").read_text()) == ["**100.0**"]
    latex = (tmp_path / "table.tex").read_text()
    assert re.findall(r"\\textbf{(.*?)}", latex) == ["100.0"]
    assert r"a\_b\%c\&d\#e\$f\{g\}h\textasciitilde{}i\^{}j\textbackslash{}k\$ " in latex
    assert latex.isascii()


def test_figures_that_are_equal_in_print_are_both_the_best():
    assert best_of([Cell(50.04), Cell(49.94), Cell(), Cell(49.96)]) == [0, 3]
    assert best_of([Cell(50), Cell()]) == []


def test_what_a_file_cannot_give_is_marked(run, tmp_path):
    options = "--task predcls --no-figures --metrics R ng-R --cutoffs 2 5"
    lines = run("half.jsonl", "short.jsonl", "single.jsonl", "given.jsonl", options=options)
    caveats = {key: line["caveat"] for key, line in lines.items() if key[1] in ("R@2", "R@5")}
    assert {key: caveat for key, caveat in caveats.items() if caveat} == {
        ("short", "R@5"): "too few listed",
        ("given", "R@2"): "annotated pairs only",
        ("given", "R@5"): "annotated pairs only",
    }
    assert (lines["given", "R@5"]["value"], lines["given", "R@5"]["best"]) == ("100.0", "0")
    line = lines["single", "ng-R@5"]
    assert (line["value"], line["caveat"]) == ("", "one predicate a pair")
    text = (tmp_path / "table.txt").read_text()
    assert all(text.count(mark) > 2 and f"{mark}: The" in text for mark in ("†", "‡", "n/a"))


def test_under_vrds_protocol_short_lists_and_another_k_are_named(run, tmp_path):
    options = "--protocol vrd --no-figures --cutoffs 3 4"
    lines = run("half.jsonl", "short.jsonl", "partial.jsonl", options=options)
    marked = {key for key, line in lines.items() if line["caveat"] == "too few listed"}
    assert {key for key in marked if key[1].startswith("phrase-R")} == {
        ("short", "phrase-R@4"),
        ("partial", "phrase-R@3"),
        ("partial", "phrase-R@4"),
    }
    assert "differ in k" in (tmp_path / "table.txt").read_text()


def test_each_predicate_is_set_against_the_baseline_and_all_is_pdf_too(run, tmp_path):
    run("half.jsonl", f"{AWKWARD}=on.jsonl", options=f"--task predcls --baseline {AWKWARD}")
    lines = [x for x in read_csv(tmp_path / "by_predicate.csv") if x["model"] == "half"]
    numbers = [(x["predicate"], x["relations"], x["value"], x["difference"]) for x in lines]
    assert numbers == [
        ("on", "8", "50.0", "-50.0"),
        ("near", "4", "50.0", "50.0"),
        ("$x^{$", "1", "100.0", "100.0"),
    ]
    common, *rare = (line["difference_margin_95_over_images"] for line in lines)
    assert (float(common), rare) == (pytest.approx(1.96 * 50 / 8**0.5, rel=0.15), ["", ""])

    stems = "figures/predcls_difference_by_predicate", "figures/predcls_predictors"
    assert all((tmp_path / f"{stem}.png").is_file() for stem in stems)
    for stem in (*stems, "table", "predictors"):
        content = (tmp_path / f"{stem}.pdf").read_bytes()
        assert b"/FontFile2" in content
        assert not re.search(b"/Type3|/Subtype /Image|/CreationDate", content)
    run("half.jsonl")
    assert not (tmp_path / "table.pdf").exists()


def test_the_rare_ones_of_many_predicates_are_averaged():
    def row(name, recalls):
        recalls = {
            f"p{at}": PredicateRecall(400 - at, 9, np.full(3, x)) for at, x in enumerate(recalls)
        }
        return Row("sgdet", name, "biased", {}, by_predicate=recalls)

    rows = [row("base", np.zeros(400)), row("new", np.arange(400) / 4)]
    ((_, figure),) = difference_figures(rows, Layout())
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert (len(labels), labels[0]) == (70, "p0 (400)")
    assert labels[-1] == f"mean of ranks 367-400 ({sum(range(35))})"
    assert max(max(x.get_xdata()) for x in figure.axes[0].lines) == np.mean(range(366, 400)) / 4


def test_a_checkpoint_and_its_own_predictions_do_not_differ(world, trained, tmp_path, capsys):
    weights, records = trained("predcls") / "model_final.pth", read_lines(world / "test.jsonl")
    for each in records:
        each["file_name"] = str(world / each["file_name"])
    predicting = ["predict", "--weights", weights, "--output", tmp_path, "--no-pictures"]
    predicting += ["--boxes", write_lines(tmp_path / "boxes.jsonl", records[::-1])]
    assert main(list(map(str, [*predicting, "--scoring", "biased", "--top-k", 100]))) == 0
    next(x for x in records if x["relations"])["relations"][0]["predicate"] = "admiring"

    models = "--weights", f"model={weights}", "--predictions", tmp_path / "graphs.jsonl"
    options = "--scorings", "biased", "--cutoffs", 3, 200, "--no-figures"
    test = write_lines(tmp_path / "test.jsonl", records)
    assert compare(tmp_path / "out", *models, "--test", test, *options) == 0
    assert "count as missed: 'admiring'" in capsys.readouterr().err
    lines = {(x["model"], x["metric"]): x for x in read_csv(tmp_path / "out" / "table.csv")}
    assert float(lines["model", "ng-R@200"]["value"]) > float(lines["model", "ng-R@3"]["value"])
    for metric in ("R@3", "R@200", "mR@200"):
        gap = [float(lines["graphs", metric][x]) for x in ("difference", "difference_margin")]
        assert gap == pytest.approx([0, 0], abs=1e-4)
    by_predicate = read_csv(tmp_path / "out" / "by_predicate.csv")
    assert [x["value"] for x in by_predicate if x["predicate"] == "admiring"] == ["0.0", "0.0"]


def test_files_alone_need_no_torch(files, tmp_path):
    program = (
        "import sys; sys.modules.update(torch=None, detectron2=None)\n"
        "from sgg_d2.cli import main; sys.exit(main())"
    )
    arguments = "--predictions", files / "on.jsonl", "--test", files / "test.jsonl"
    command = [sys.executable, "-c", program, "compare", *arguments, "--task", "sgdet"]
    subprocess.run([*command, "--output", tmp_path], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--predictions on.jsonl --task sgdet", "as --test"),
        ("--predictions on.jsonl --test test.jsonl", "needs --task"),
        ("--weights a.pth --training train.jsonl", "--training is for --predictions"),
        ("ON --predictions absent.jsonl", "absent.jsonl"),
        ("ON --predictions on.jsonl", "is named twice"),
        ("ON --scorings dlfe", "need --weights or --configs"),
        ("ON --by-rows", "need --protocol vrd"),
        ("ON --metrics phrase-R", "phrase-R needs --protocol vrd"),
        ("ON --weights W", "would share the row 'on'"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(
    arguments, message, files, trained, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(files)
    words = arguments.replace("ON", "--predictions on.jsonl --test test.jsonl --task predcls")
    words = [f"on={trained('predcls')}/model_final.pth" if x == "W" else x for x in words.split()]
    assert compare(tmp_path / "out", *words) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_released_abbreviations_keep_their_meaning():
    args = build_parser().parse_args(["compare", "--pre", "int8", "--tr", "a.json"])
    assert (args.precision, args.true_frequencies) == ("int8", Path("a.json"))
