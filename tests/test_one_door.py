"""Every command reads its input with the same checks, rule for names and search for images."""

import json
import shutil
import tracemalloc
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from sgg_d2 import InputError, SceneGraphPredictor, SceneGraphTrainer
from sgg_d2.api.given import LabelMatcher
from sgg_d2.batch import checking
from sgg_d2.batch.inputs import list_requests, open_requests
from sgg_d2.cli import main
from sgg_d2.data import load_dataset, read_annotations
from sgg_d2.data.images import read_image
from sgg_d2.data.name_lists import read_names
from sgg_d2.data.videos import VideoPlayer
from sgg_d2.structures import Vocabulary
from sgg_d2.topic.graphs import PredictedGraphs
from tests.support import read_lines, run_config, write_image, write_lines

COMMANDS = ["train", "eval-only", "score", "score-predictions", "compare", "predict"]


@pytest.fixture
def records(world):
    """The drawn world's test set, with paths that hold from any folder."""
    found = read_lines(world / "test.jsonl")
    return [record | {"file_name": str(world / record["file_name"])} for record in found]


@pytest.fixture
def run(world, trained, tmp_path, capsys):
    """Runs a command on a file, and gives its status, its output and its messages."""

    def run(command, data, *more):
        folder, out = trained("predcls"), tmp_path / "out"
        weights, good = folder / "model_final.pth", world / "test.jsonl"
        training = ["train", "--config-file", folder / "config.yaml"]
        scoring = ["score", "--task", "predcls", "--json"]
        arguments = {
            "train": [*training, "OUTPUT_DIR", out, "DATASETS.TRAIN", data],
            "eval-only": [
                *(*training, "--eval-only", "MODEL.WEIGHTS", weights),
                *("OUTPUT_DIR", out, "DATASETS.TEST", data),
            ],
            "score": [*scoring, "--ground-truth", data, "--predictions", good],
            "score-predictions": [*scoring, "--ground-truth", good, "--predictions", data],
            "compare": [
                *("compare", "--weights", weights, "--test", data, "--output", out),
                *("--no-figures", "--resamples", 2),
            ],
            "predict": [
                *("predict", "--weights", weights, "--boxes", data),
                *("--output", out, "--no-pictures"),
            ],
            "convert": ["data", "convert", data, "--output", tmp_path / "new.jsonl"],
            "check": ["data", "check", data, "--json"],
        }[command]
        capsys.readouterr()
        status = main(list(map(str, [*arguments, *more])))
        return status, *capsys.readouterr()

    return run


def with_boxes(records, change):
    return [
        record | {"objects": [x | {"box": change(x["box"], record)} for x in record["objects"]]}
        for record in records
    ]


def renamed(records, classes=str, predicates=str):
    return [
        record
        | {"objects": [x | {"label": classes(x["label"])} for x in record["objects"]]}
        | {
            "relations": [
                x | {"predicate": predicates(x["predicate"])} for x in record["relations"]
            ]
        }
        for record in records
    ]


def as_fractions(box, record):
    return (np.array(box) / ([record["width"], record["height"]] * 2)).tolist()


def as_size(box, record):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


MISTAKES = {  # What is done to each box, what the message says, and the options that undo it.
    "fractions": (as_fractions, "fractions of the image", ["--box-scale", "fractions"]),
    "larger": (lambda box, _: [4 * x for x in box], "larger copy", ["--box-scale", "0.25"]),
    "sizes": (as_size, "x, y, width, height?", ["--box-format", "xywh"]),
}


class TestWhatSpoilsAResult:
    @pytest.mark.parametrize("command", COMMANDS)
    @pytest.mark.parametrize("mistake", MISTAKES)
    def test_it_stops_every_command(self, run, records, tmp_path, mistake, command):
        change, cause, remedy = MISTAKES[mistake]
        data = write_lines(tmp_path / "wrong.jsonl", with_boxes(records, change))
        status, out, err = run(command, data)
        message = err.splitlines()[-1]
        assert (status, out) == (1, "")
        assert all(part in message for part in ("wrong.jsonl", cause, remedy[0]))
        assert list((tmp_path / "out").rglob("[!.]*.*")) == []

    @pytest.mark.parametrize("mistake", MISTAKES)
    def test_the_remedy_works(self, run, records, tmp_path, mistake):
        change, _, remedy = MISTAKES[mistake]
        data = write_lines(tmp_path / "wrong.jsonl", with_boxes(records, change))
        assert run("convert", data, *remedy)[0] == 0
        mended = read_lines(tmp_path / "new.jsonl")
        for found, right in zip(mended, records, strict=True):
            boxes = [[x["box"] for x in record["objects"]] for record in (found, right)]
            np.testing.assert_allclose(*boxes, atol=1e-3)
        assert json.loads(run("check", tmp_path / "new.jsonl")[1])["problems"] == []

    def test_python_entries_refuse_fractions_too(self, records, trained, tmp_path, caplog):
        wrong = with_boxes(records, as_fractions)
        data = write_lines(tmp_path / "wrong.jsonl", wrong)
        with pytest.raises(InputError, match="fractions of the image"):
            load_dataset(data)
        assert len(read_annotations(data).records) == len(records)
        assert "--box-scale fractions" in caplog.text
        predictor = SceneGraphPredictor.from_checkpoint(trained("predcls") / "model_final.pth")
        with pytest.raises(InputError, match="fractions of the image"):
            predictor(wrong[0]["file_name"], wrong[0]["objects"])

    def test_only_the_records_in_fractions_are_scaled(self, run, records, tmp_path):
        mixed = [*with_boxes(records[:1], as_fractions), *records[1:]]
        data = write_lines(tmp_path / "a.jsonl", mixed)
        assert run("convert", data, "--box-scale", "fractions")[0] == 0
        assert [x["objects"] for x in read_lines(tmp_path / "new.jsonl")] == [
            x["objects"] for x in records
        ]

    @pytest.mark.parametrize("command", ["score-predictions", "predict"])
    def test_boxes_of_another_machine_without_a_size(self, run, records, world, tmp_path, command):
        larger = [
            {"file_name": "/x/" + Path(x["file_name"]).name, "objects": x["objects"]}
            for x in with_boxes(records, lambda box, _: [4 * x for x in box])
        ]
        images = [x["file_name"] for x in records] * (command == "predict")
        status, _, err = run(command, write_lines(tmp_path / "a.jsonl", larger), *images)
        assert (status, "larger copy" in err) == (1, True)

    def test_topic_graphs_pass_the_same_checks(self, records, tmp_path):
        wrong = write_lines(tmp_path / "a.jsonl", with_boxes(records, as_fractions))
        with pytest.raises(InputError, match="fractions of the image"):
            PredictedGraphs([wrong])
        with pytest.raises(InputError, match="line 6: is a second record"):
            PredictedGraphs([write_lines(tmp_path / "b.jsonl", [*records, records[0]])])
        moved = records[0] | {"file_name": "/x/" + Path(records[0]["file_name"]).name}
        graphs = PredictedGraphs([write_lines(tmp_path / "c.jsonl", [moved])])
        assert graphs[records[0]].to_dict()["relations"] == records[0]["relations"]

    def test_a_jpeg_that_is_damaged_within(self, run, records, tmp_path):
        image = write_image(tmp_path / "a.jpg", 200, 200)
        data = bytearray(image.read_bytes())
        data[5000:5010] = b"\xff\x03" * 5
        data[6000:6010] = b"\xff\xc0" * 5
        image.write_bytes(data)
        with pytest.raises(InputError):
            read_image(image)
        record = {"file_name": "a.jpg", "objects": []}
        (problem,) = json.loads(run("check", write_lines(tmp_path / "a.jsonl", [record]))[1])[
            "problems"
        ]
        assert "--skip-bad-images" in problem

    def test_boxes_of_the_stored_pixels_without_a_size(self, run, tmp_path):
        tags = Image.Exif()
        tags[0x0112] = 6
        write_image(tmp_path / "a.jpg", 400, 100, exif=tags)
        objects = [{"label": "hat", "box": [x, 10, x + 50, 90]} for x in (200, 300)]
        data = write_lines(tmp_path / "a.jsonl", [{"file_name": "a.jpg", "objects": objects}])
        assert "--orientation stored" in run("predict", data)[2].splitlines()[-1]
        assert run("convert", data, "--orientation", "stored")[0] == 0
        assert run("predict", tmp_path / "new.jsonl")[0] == 0

    def test_percentages(self, run, tmp_path):
        write_image(tmp_path / "a.png", 400, 200)
        objects = [{"label": "cup", "box": [x, x, x + 2.5, x + 2.5]} for x in range(0, 98, 3)]
        data = write_lines(tmp_path / "a.jsonl", [{"file_name": "a.png", "objects": objects}])
        assert "--box-scale percent" in run("predict", data)[2]
        assert run("convert", data, "--box-scale", "percent")[0] == 0
        assert read_lines(tmp_path / "new.jsonl")[0]["objects"][1]["box"] == [12, 6, 22, 11]

    def test_a_slip_is_only_said_once_with_its_count(self, run, records, tmp_path):
        for record in records[:2]:
            record["objects"][0]["box"][2] = record["width"] + 5
        status, _, err = run("predict", write_lines(tmp_path / "a.jsonl", records))
        assert (status, err.count("past the image: 2 (first: ")) == (0, 1)

    @pytest.mark.parametrize("command", ["train", "predict", "score"])
    def test_a_record_for_each_box(self, run, records, tmp_path, command):
        single = [
            record | {"objects": [x], "relations": []}
            for record in records
            for x in record["objects"]
        ]
        data = write_lines(tmp_path / "boxes.jsonl", single)
        status, _, err = run(command, data)
        assert (status, "--merge-records" in err.splitlines()[-1]) == (1, True)
        assert run("convert", data, "--merge-records")[0] == 0
        joined = read_lines(tmp_path / "new.jsonl")
        assert [x["objects"] for x in joined] == [x["objects"] for x in records]

    @pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
    def test_an_image_cut_short_is_found_before_training(self, run, records, tmp_path, suffix):
        cut = tmp_path / f"cut.{suffix}"
        Image.open(records[-1]["file_name"]).convert("RGB").save(cut)
        cut.write_bytes(cut.read_bytes()[: cut.stat().st_size * 3 // 4])
        records[-1]["file_name"] = str(cut)
        data = write_lines(tmp_path / "a.jsonl", records)
        status, _, err = run("train", data)
        assert (status, cut.name in err, "--skip-bad-images" in err) == (1, True, True)
        assert not (tmp_path / "out").exists()
        assert run("convert", data, "--skip-bad-images")[0] == 0
        assert len(read_lines(tmp_path / "new.jsonl")) == len(records) - 1

    def test_a_stated_size_that_is_not_the_images(self, run, records, tmp_path):
        (larger,) = with_boxes(records[:1], lambda box, _: [2 * x for x in box])
        larger |= {"width": 2 * larger["width"], "height": 2 * larger["height"]}
        data = write_lines(tmp_path / "a.jsonl", [larger, *records[1:]])
        status, _, err = run("train", data)
        assert (status, "--box-scale stated" in err) == (1, True)
        assert run("convert", data, "--box-scale", "stated")[0] == 0
        assert read_lines(tmp_path / "new.jsonl")[0]["objects"] == records[0]["objects"]

    @pytest.mark.parametrize("suffix", ["png", "jpg"])
    def test_a_turned_image_is_checked_at_its_upright_size(self, run, tmp_path, suffix):
        tags = Image.Exif()
        tags[0x0112] = 6
        write_image(tmp_path / f"a.{suffix}", 40, 30, exif=tags)
        tall = [{"label": "hat", "box": [1, 32, 9, 39]}, {"label": "cup", "box": [1, 1, 9, 9]}]
        record = {"file_name": f"a.{suffix}", "objects": tall}
        report = json.loads(run("check", write_lines(tmp_path / "a.jsonl", [record]))[1])
        assert set(report["suspicious"]) == {"image_without_relations"}
        either = record | {"objects": tall[1:], "width": 40, "height": 30}
        data = write_lines(tmp_path / "b.jsonl", [either])
        assert "--orientation upright" in run("train", data)[2]
        for orientation, expected in (("upright", (30, None)), ("stored", (40, False))):
            assert run("convert", data, "--orientation", orientation)[0] == 0
            (mended,) = read_lines(tmp_path / "new.jsonl")
            assert (mended["width"], mended.get("exif")) == expected

    @pytest.mark.parametrize("command", ["train", "eval-only", "compare"])
    def test_the_limit_of_boxes_holds(self, run, records, tmp_path, command):
        records[0]["objects"] += records[0]["objects"][:1] * 1000
        status, _, err = run(command, write_lines(tmp_path / "a.jsonl", records))
        assert (status, err.endswith("boxes, and the limit is 1,000\n")) == (1, True)


def test_test_images_that_were_trained_on_are_counted(world, records, tmp_path, caplog):
    training = [
        x | {"file_name": str(world / x["file_name"])} for x in read_lines(world / "train.jsonl")
    ]
    copy = records[1] | {"file_name": shutil.copy(records[1]["file_name"], str(tmp_path / "x.png"))}
    data = write_lines(tmp_path / "train.jsonl", [*training, records[0], copy])
    SceneGraphTrainer(run_config(world, tmp_path, "predcls", "DATASETS.TRAIN", str(data)))
    assert "test.jsonl: 2 of its 5 images are also training images" in caplog.text


class TestNames:
    def recall(self, run, tmp_path, records, key="R@100"):
        status, _, err = run("eval-only", write_lines(tmp_path / "a.jsonl", records))
        assert status == 0
        results = json.loads((tmp_path / "out" / "inference" / "results.json").read_text())
        return results["biased"][key], err

    def test_another_spelling_in_the_test_set_changes_nothing(self, run, records, tmp_path):
        shouted = renamed(records, str.upper, lambda name: name.title().replace(" ", "\xa0 "))
        recall, err = self.recall(run, tmp_path, shouted, "ng-R@100")
        assert recall == self.recall(run, tmp_path, records, "ng-R@100")[0] > 0
        assert err.count("'PERSON' as 'person'") == 1

    @pytest.mark.parametrize("kind", ["classes", "predicates"])
    def test_a_name_that_training_lacks_counts_as_missed(self, run, records, tmp_path, kind):
        pair = records[0] | {"relations": records[0]["relations"][:1]}
        (edge,) = pair["relations"]
        pair["objects"] = [pair["objects"][edge[end]] for end in ("subject", "object")]
        pair["relations"] = [edge | {"subject": 0, "object": 1}]
        (other,) = renamed([pair], **{kind: lambda name: "over"})
        other["file_name"] = shutil.copy(pair["file_name"], str(tmp_path / "copy.png"))
        # With one pair, every predicate that the model has is among the best 100.
        recall, err = self.recall(run, tmp_path, [pair, other], "ng-R@100")
        assert (recall, "count as missed: 'over'" in err) == (50, True)
        status, out, err = run("compare", tmp_path / "a.jsonl", "--metrics", "ng-R")
        assert (status, "50.0" in out, "count as missed: 'over'" in err) == (0, True, True)

    def test_equal_names_in_one_file_are_one_and_are_reported_once(self, tmp_path, caplog):
        cafe = "café table"
        names = [cafe, cafe, unicodedata.normalize("NFD", cafe), "Café\xa0 Table", "__background__"]
        objects = [{"label": name, "box": [at, 0, 9, 9]} for at, name in enumerate(names)]
        relations = [{"subject": at, "predicate": "on", "object": 0} for at in (1, 4)]
        record = {"file_name": "a.png", "objects": objects, "relations": relations}
        data = read_annotations(write_lines(tmp_path / "a.jsonl", [record]), require_images=False)
        assert data.vocabulary == Vocabulary((cafe,), ("on",))
        assert (len(data.records[0]["annotations"]), data.records[0]["relations"]) == (
            4,
            [[1, 0, 0]],
        )
        assert caplog.text.count("'Café Table' as 'café table'") == 1
        assert "the background's: 1" in caplog.text

    def test_a_stored_vocabulary_is_never_merged(self, tmp_path):
        objects = [{"label": name, "box": [0, 0, 9, 9]} for name in ("a", "A", "a", "B")]
        data = write_lines(tmp_path / "a.jsonl", [{"file_name": "a.png", "objects": objects}])
        merged = read_annotations(data, require_images=False)
        assert merged.vocabulary.classes == ("B", "a")
        (record,) = merged.translate(Vocabulary(("A", "a", "b"), ())).records
        assert [x["category_id"] for x in record["annotations"]] == [1, 0, 1, 2]

    def test_an_exact_match_wins_in_a_label_map(self):
        matcher = LabelMatcher(["person", "horse"], {"A": "person", "a": "horse"})
        assert matcher(["A", "a"]) == [0, 1]

    def test_score_and_predict_follow_the_rule(self, run, records, tmp_path):
        data = write_lines(
            tmp_path / "a.jsonl", renamed(records, lambda name: f"{name.title()}\xa0")
        )
        _, out, err = run("score-predictions", data)
        assert (json.loads(out)["ng-R@100"], err.count("'Person' as 'person'")) == (100, 1)
        status, _, err = run("predict", data)
        assert (status, err.count("'Person' as 'person'")) == (0, 1)


class TestNothingIsIgnored:
    def test_near_misses_are_named_and_other_keys_listed(self, run, records, tmp_path):
        for record in records:
            record |= {"relationships": record.pop("relations"), "camera": "left"}
            record["objects"][0]["confidence"] = 0.5
        data = write_lines(tmp_path / "a.jsonl", records)
        status, _, err = run("predict", data)
        assert (status, err.count("is 'score' meant?"), err.count("is 'relations' meant?")) == (
            0,
            1,
            1,
        )
        assert "camera" not in err
        assert {x["camera"] for x in read_lines(tmp_path / "out" / "graphs.jsonl")} == {"left"}
        keys = json.loads(run("check", data)[1])["unknown_keys"]
        assert {(x["key"], x["count"], x["meant"]) for x in keys} == {
            ("relationships", 5, "relations"),
            ("camera", 5, None),
            ("confidence", 5, "score"),
        }

    @pytest.mark.parametrize("command", ["train", "predict"])
    def test_name_in_place_of_label(self, run, records, tmp_path, command):
        records[0]["objects"][0]["name"] = records[0]["objects"][0].pop("label")
        status, _, err = run(command, write_lines(tmp_path / "a.jsonl", records))
        assert (status, "'name'" in err, "'label'" in err) == (1, True, True)

    def test_the_scores_of_given_boxes_come_back(self, run, records, tmp_path):
        records[0]["objects"][1]["score"] = 0.25
        assert run("predict", write_lines(tmp_path / "a.jsonl", records))[0] == 0
        assert read_lines(tmp_path / "out" / "graphs.jsonl")[0]["objects"][1]["score"] == 0.25

    def test_results_whose_ids_match_no_image(self, tmp_path, caplog):
        def requests(*ids):
            entries = [{"image_id": x, "category_id": 1, "bbox": [1, 1, 5, 5]} for x in ids]
            (tmp_path / "results.json").write_text(json.dumps(entries))
            return list_requests([write_image(tmp_path / "7.png")], tmp_path / "results.json")

        assert len(requests(7, 8, 9)[0].given.objects) == 1
        assert "annotations of an image that is not listed: 2" in caplog.text
        with pytest.raises(InputError, match="no image's name is one of its ids"):
            requests(8)

    def test_a_list_of_classes_that_starts_with_the_background(self, tmp_path):
        entries = [{"image_id": 7, "category_id": x, "bbox": [1, 1, 5, 5]} for x in (1, 2)]
        (tmp_path / "r.json").write_text(json.dumps(entries))
        names = read_names("__background__,person,horse", "classes")
        image = write_image(tmp_path / "7.png")
        (request,) = list_requests([image], tmp_path / "r.json", class_names=names)
        assert [x.label for x in request.given.objects] == ["person", "horse"]

    def test_an_unreadable_image_of_yolo_labels_is_named(self, run, tmp_path):
        for name in "ab":
            write_image(tmp_path / "images" / f"{name}.png")
            (tmp_path / "labels").mkdir(exist_ok=True)
            (tmp_path / "labels" / f"{name}.txt").write_text("0 .5 .5 .2 .2\n0 .3 .3 .2 .2\n")
        (tmp_path / "images" / "b.png").write_text("no image")
        status, out, err = run("predict", tmp_path / "labels", "--classes", "hat")
        assert (status, "b.png: is not an image" in err, "Wrote 1 graph" in out) == (1, True, True)

    def test_relations_under_another_key_of_a_coco_file(self, run, tmp_path):
        content = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [], "info": {}}
        (tmp_path / "a.json").write_text(json.dumps(content | {"relationships": [{}]}))
        (key,) = json.loads(run("check", tmp_path / "a.json")[1])["unknown_keys"]
        assert (key["key"], key["meant"]) == ("relationships", "rel_annotations")


class TestFindingImages:
    def found(self, folder, names, images=None):
        records = [{"file_name": name, "objects": []} for name in names]
        data = write_lines(folder / "a.jsonl", records)
        return [x["file_name"] for x in read_annotations(data, images=images).records]

    @pytest.mark.parametrize("start", ["", "/old/machine/", "C:\\data\\", "../gone/"])
    def test_folders_tell_images_of_one_name_apart(self, tmp_path, start):
        paths = [str(write_image(tmp_path / "images" / name / "1.jpg")) for name in "ab"]
        write_image(tmp_path / "images" / "1.jpg")
        names = [f"{start}a/1.jpg", f"{start}b\\1.jpg"]
        assert self.found(tmp_path, names, tmp_path / "images") == paths

    def test_two_names_never_become_one_file(self, tmp_path):
        write_image(tmp_path / "flat" / "1.jpg")
        with pytest.raises(InputError, match=r"/x/b/1\.jpg and /x/a/1\.jpg would both be"):
            self.found(tmp_path, ["/x/a/1.jpg", "/x/b/1.jpg"], tmp_path / "flat")

    def test_another_splits_image_is_not_taken(self, tmp_path):
        write_image(tmp_path / "test" / "1.jpg")
        with pytest.raises(InputError, match="No such file"):
            self.found(tmp_path, ["/x/val/1.jpg"], tmp_path / "test")

    def test_a_bare_name_is_not_taken_from_another_splits_folder(self, tmp_path):
        write_image(tmp_path / "images" / "train" / "1.jpg")
        data = write_lines(tmp_path / "test.jsonl", [{"file_name": "1.jpg", "objects": []}])
        with pytest.raises(InputError, match="No such file"):
            read_annotations(data, images=tmp_path / "images")

    def test_results_keep_to_the_folders_that_they_name(self, tmp_path):
        def boxes(folder, *names):
            entries = [
                {"image_id": 1, "file_name": name, "bbox": [at, 1, 5, 5]}
                for at, name in enumerate(names)
            ]
            (tmp_path / "r.json").write_text(json.dumps(entries))
            requests = list_requests(
                [write_image(tmp_path / folder / "1.jpg")], tmp_path / "r.json"
            )
            return [item.box[0] for request in requests for item in request.given.objects]

        assert boxes("b", "a/1.jpg", "b/1.jpg") == [1]
        for name in ("test/1.jpg", "other.jpg"):
            with pytest.raises(InputError, match="no image's name is one of its ids"):
                boxes("val", name)

    @pytest.mark.parametrize("name", ["1.png", "small/1.png"])
    def test_score_takes_a_bare_name_and_a_copy(self, run, records, tmp_path, capsys, name):
        for folder in ("test", "val/small"):
            (tmp_path / folder).mkdir(parents=True)
        image = Image.open(records[0]["file_name"]).convert("RGB")
        image.save(tmp_path / "test" / "1.png")
        image.save(tmp_path / "val" / "small" / "1.png", "jpeg", quality=90)
        truth = write_lines(
            tmp_path / "test" / "a.jsonl", [records[0] | {"file_name": "1.png", "frame": 3}]
        )
        guess = write_lines(tmp_path / "val" / "a.jsonl", [records[0] | {"file_name": name}])
        options = ["--ground-truth", truth, "--predictions", guess, "--task", "predcls", "--json"]
        assert main(["score", *map(str, options)]) == 0
        assert json.loads(capsys.readouterr().out)["ng-R@100"] == 100

    def test_a_folders_avif_and_heic_files_are_not_passed_over(self, tmp_path):
        for name in (names := ["a.AVIF", "b.heic", "c.MTS"]):
            (tmp_path / name).touch()
        assert [request.path.name for request in list_requests([tmp_path])] == names

    def test_given_boxes_may_have_backslashes(self, tmp_path):
        image = write_image(tmp_path / "images" / "1.jpg")
        data = write_lines(tmp_path / "a.jsonl", [{"file_name": "images\\1.jpg", "objects": []}])
        assert [request.path for request in list_requests([], data)] == [image]

    @pytest.mark.parametrize(("folders", "exist"), [("val test", False), ("left right", True)])
    def test_score_takes_no_other_image_of_the_same_name(
        self, records, tmp_path, capsys, folders, exist
    ):
        files = []
        for side, folder in enumerate(folders.split(), start=400):
            if exist:
                write_image(tmp_path / folder / "1.png", side, side)
            record = records[0] | {"file_name": f"{folder}/1.png"}
            files.append(str(write_lines(tmp_path / f"{folder}.jsonl", [record])))
        options = ["--ground-truth", files[0], "--predictions", files[1], "--task", "predcls"]
        assert main(["score", *options]) == 1
        assert "has no record for any image" in capsys.readouterr().err


class TestScore:
    def test_several_training_sets_are_joined(self, run, records, world, tmp_path):
        def zero_shot(*parts):
            files = [write_lines(tmp_path / f"{at}.jsonl", x) for at, x in enumerate(parts)]
            out = run("score", world / "test.jsonl", "--training", *files)[1]
            return json.loads(out)["protocol"]["zero_shot"].rpartition("(")[2]

        assert zero_shot(records[:1]) != zero_shot(records[:1], records[1:]) == "0)"

    def test_coco_results_take_their_names_from_the_ground_truth(self, tmp_path, capsys):
        truth = Path(__file__).parent / "fixtures" / "cases" / "coco_all_crowd" / "train.json"
        results = tmp_path / "r.json"
        results.write_text(json.dumps(json.loads(truth.read_text())["annotations"]))
        options = ["--ground-truth", truth, "--predictions", results, "--task", "sgdet", "--json"]
        assert main(["score", *map(str, options)]) == 0
        assert json.loads(capsys.readouterr().out)["AP50"] == pytest.approx(100)

    def test_a_record_without_relations_is_a_prediction(self, run, records, tmp_path):
        records[0]["relations"] = []
        status, out, err = run("score-predictions", write_lines(tmp_path / "a.jsonl", records))
        assert (status, json.loads(out)["ng-R@100"], "no predictions" in err) == (0, 80, False)


class TestGrowth:
    def test_given_boxes_are_not_held_in_memory(self, tmp_path):
        objects = [{"label": "cup", "box": [at, 0, 900, 900]} for at in range(100)]
        size = {"width": 1000, "height": 1000}
        records = ({"file_name": f"{at}.png", "objects": objects} | size for at in range(300))
        data = write_lines(tmp_path / "a.jsonl", records)
        open_requests([], write_lines(tmp_path / "b.jsonl", read_lines(data)[:1]))
        tracemalloc.start()
        try:
            requests = open_requests([], data)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert len(requests[299].given.objects) == 100
        assert held < data.stat().st_size / 4

    def test_score_reads_a_line_as_long_as_that_of_all_pairs_of_1000_boxes(
        self, run, records, tmp_path
    ):
        records[0]["note"] = "x" * 114_000_000
        status, out, _ = run(
            "score-predictions", data := write_lines(tmp_path / "a.jsonl", records)
        )
        data.unlink()
        assert (status, json.loads(out)["ng-R@100"]) == (0, 100)

    def test_no_line_is_written_that_could_not_be_read(self, run, world, tmp_path, monkeypatch):
        monkeypatch.setattr(checking, "MAX_RECORD_CHARACTERS", 3000)
        status, _, err = run(
            "predict", world / "test.jsonl", "--top-k", "all", "--no-graph-constraint"
        )
        assert (status, "keep fewer with --top-k" in err) == (1, True)
        assert not (tmp_path / "out").exists()
        assert run("predict", world / "test.jsonl", "--top-k", 25, "--no-graph-constraint")[0] == 0
        assert max(map(len, (tmp_path / "out" / "graphs.jsonl").read_text().splitlines())) < 3000


def test_boxes_for_frames_in_any_order_get_their_own_pixels(tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48))
    for number in range(6):
        video.write(np.full((48, 64, 3), 40 * number, np.uint8))
    video.release()
    records = [{"file_name": "a.avi", "frame": frame, "objects": []} for frame in (4, 1, 9, 2)]
    *present, absent = list_requests([], write_lines(tmp_path / "a.jsonl", records))
    player = VideoPlayer()
    pictures = [next(request.read(30, player)) for request in present]
    assert [(frame, round(rgb.mean() / 40)) for frame, rgb in pictures] == [(1, 1), (2, 2), (4, 4)]
    with pytest.raises(InputError, match="has no frame 9"):
        next(absent.read(30, player))
