"""`sgg-d2 predict` without --weights, the options that came with it, and `sgg-d2 names`."""

import json

import pytest

from sgg_d2 import SceneGraph, SceneGraphPredictor
from sgg_d2.cli import main
from tests import processes
from tests.support import RIDER, RIDER_BOXES, RIDER_LABELS, read_lines, write_image, write_lines


@pytest.fixture
def predict(tmp_path, monkeypatch):
    """Runs the command in a folder with rider.jsonl, and gives the graphs or None."""
    monkeypatch.chdir(tmp_path)
    objects = [{"label": label, "box": box, "score": 0.5} for label, box in RIDER.items()]
    write_lines(tmp_path / "rider.jsonl", [{"file_name": "1.png", "objects": objects}])

    def run(*arguments):
        if main(["predict", "--output", "out", *map(str, arguments)]) == 0:
            return [SceneGraph.from_dict(x) for x in read_lines(tmp_path / "out" / "graphs.jsonl")]

    return run


def test_boxes_need_no_image_unless_it_is_drawn(predict, tmp_path, capsys):
    (graph,) = predict("--boxes", "rider.jsonl", "--no-pictures")
    expected = SceneGraphPredictor.pretrained()(None, RIDER_BOXES, RIDER_LABELS, scores=[0.5] * 4)
    assert graph.triplets() == expected.triplets()
    assert predict("--boxes", "rider.jsonl") is None
    assert "1.png" in capsys.readouterr().err
    write_image(tmp_path / "1.png", 400, 300)
    assert predict("--boxes", "rider.jsonl")[0].relations == graph.relations
    assert (tmp_path / "out" / "gallery.html").is_file()


def test_counts_predicates_and_scores(predict, tmp_path):
    def relations(*arguments):
        return predict("--boxes", "rider.jsonl", "--no-pictures", *arguments)[0].relations

    assert len(relations()) < len(relations("--top-k", 20)) == 12
    ranked, plain = relations()[0], relations("--box-scores", "ignore")[0]
    assert ranked.score == pytest.approx(plain.score / 4, rel=1e-3)
    (tmp_path / "map.json").write_text('{"astride": "riding"}')
    named = relations("--predicates", "Astride, WEARS", "--predicate-map", "map.json")
    assert {(x.subject, x.predicate, x.object) for x in named} == {
        (0, "Astride", 1),
        (0, "WEARS", 2),
    }


@pytest.mark.parametrize("first_id", [0, 1])
def test_classes_name_the_ids_of_coco_results(predict, tmp_path, first_id):
    write_image(tmp_path / "1.png", 400, 300)
    results = [
        {"image_id": 1, "category_id": number, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 1}
        for number, (x1, y1, x2, y2) in enumerate(RIDER_BOXES, first_id)
    ]
    (tmp_path / "results.json").write_text(json.dumps(results))
    (graph,) = predict("1.png", "--boxes", "results.json", "--classes", ",".join(RIDER_LABELS))
    assert {x.label: x.box for x in graph.objects} == RIDER


def test_a_folder_with_a_detector_its_exports_and_resuming(predict, saved, tmp_path, capsys):
    for number in range(2):
        write_image(tmp_path / "in" / f"{number}.png", 64 + number, 48)
    options = ["--detector", saved("owlvit"), "--top-k", 3, "--resume"]
    options += ["--export", "custom-prediction", "--classes"]
    (first,) = predict("in/0.png", *options, "cat,gizmo")
    both = predict("in", *options, "gizmo,cat")
    assert (both[0], len(both), len(first.relations)) == (first, 2, 3)

    names = json.loads((tmp_path / "out" / "custom_data_info.json").read_text())["ind_to_classes"]
    exported = json.loads((tmp_path / "out" / "custom_prediction.json").read_text())["0"]
    assert [names[x] for x in exported["bbox_labels"]] == [x.label for x in first.objects]
    assert predict("in", *options, "dog") is None
    assert "detector" in capsys.readouterr().err.splitlines()[-1]


def test_two_processes_give_the_graphs_of_one(predict, saved, tmp_path):
    images = [write_image(tmp_path / f"{number}.png", 64 + number, 48) for number in range(3)]
    arguments = [*images, "--detector", saved("yolos"), "--top-k", 2, "--no-pictures"]
    command = ["predict", *arguments, "--output", tmp_path / "two", "--num-gpus", 2]
    assert processes.run(command, tmp_path / "log")[0] == 0
    two = [SceneGraph.from_dict(x) for x in read_lines(tmp_path / "two" / "graphs.jsonl")]
    assert [x.triplets() for x in two] == [x.triplets() for x in predict(*arguments)]


def test_a_trained_model_goes_on_without_unknown_labels(predict, trained, tmp_path, capsys):
    write_image(tmp_path / "1.png", 400, 300)
    options = ["--weights", trained("predcls") / "model_final.pth", "--boxes", "rider.jsonl"]
    assert predict(*options) is None
    message = capsys.readouterr().err.splitlines()[-1]
    assert "--drop-unknown-labels" in message
    assert message.endswith("'man', 'sky'")
    (graph,) = predict(*options, "--drop-unknown-labels")
    assert ([x.label for x in graph.objects], len(graph.relations)) == (["horse", "hat"], 2)
    assert len(predict(*options, "--drop-unknown-labels", "--short")[0].relations) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--detector", "any"], "use one of the two"),
        (["--predicate-map", "map.json"], "needs --predicates"),
        (["--predicates", "on,,under"], "the list of predicates: name 2"),
        (["--predicates", "admiring"], "no predicate is left"),
        (["--classes", ""], "has no names"),
        (["--scoring", "dlfe"], "dlfe"),
    ],
)
def test_mistakes_stop_the_command_before_it_writes(predict, tmp_path, capsys, arguments, message):
    assert predict("--boxes", "rider.jsonl", "--no-pictures", *arguments) is None
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", [["compare", "--test"], ["fit-scorings", "--val"]])
def test_debiasing_commands_point_to_fine_tuning(command, world, tmp_path, capsys):
    options = ["--weights", "sgg_d2://open_prior.pth", "--output", tmp_path / "out"]
    assert main([*command, *map(str, [world / "val.jsonl", *options])]) == 1
    assert "Fine-tune it" in capsys.readouterr().err


def test_names_lists_what_is_supported_and_reads_labels(trained, capsys):
    assert main(["names"]) == 0
    assert "\n  riding, riding on, riding in\n" in capsys.readouterr().out
    assert main(["names", "Red Cars", "zxqv"]) == 0
    assert capsys.readouterr().out == "Red Cars: car 100%\nzxqv: unknown\n"
    assert main(["names", "HAT", "--weights", str(trained("predcls") / "model_final.pth")]) == 0
    assert capsys.readouterr().out == "HAT: one of its classes\n"
