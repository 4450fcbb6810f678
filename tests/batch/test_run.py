import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from sgg_d2.api.predictor import SceneGraphPredictor
from sgg_d2.cli import main
from tests.support import read_lines, write_image, write_lines

BOXES = [[2, 4, 12, 10], [20, 5, 36, 25]]


@pytest.fixture
def predict(trained, tmp_path):
    def run(task, *arguments):
        weights = trained(task) / "model_final.pth"
        options = ["--weights", weights, "--output", tmp_path / "out"]
        return main(["predict", *map(str, [*options, *arguments])])

    return run


def test_predict_on_a_folder(predict, tmp_path):
    paths = [write_image(tmp_path / "in" / name, 64, 48) for name in ("a.JPG", "b/a.png")]
    (tmp_path / "in" / "notes.txt").write_text("no image")
    assert predict("sgdet", tmp_path / "in", "--top-k", 3) == 0
    graphs = read_lines(tmp_path / "out" / "graphs.jsonl")
    assert [(x["file_name"], len(x["relations"])) for x in graphs] == [(str(p), 3) for p in paths]
    pictures = sorted((tmp_path / "out" / "pictures").iterdir())
    assert [(path.name, Image.open(path).format) for path in pictures] == [
        ("a-2.png", "PNG"),
        ("a.png", "PNG"),
    ]


def test_predict_with_boxes_and_options(predict, world, tmp_path):
    def graphs(*arguments):
        assert predict("predcls", "--boxes", world / "test.jsonl", "--no-pictures", *arguments) == 0
        return read_lines(tmp_path / "out" / "graphs.jsonl")

    given, default = read_lines(world / "test.jsonl"), graphs()
    assert [[x["box"] for x in g["objects"]] for g in default] == [
        [x["box"] for x in g["objects"]] for g in given
    ]
    assert graphs(world / "images" / "test_00002.png") == [default[2]]
    assert graphs("--scoring", "dlfe") == default
    assert graphs("--scoring", "biased") != default
    count = len(given[0]["objects"])
    assert len(graphs("--top-k", "all")[0]["relations"]) == count * (count - 1)
    assert len(graphs("--top-k", "all", "--no-graph-constraint")[0]["relations"]) > 5 * count**2


def test_an_unreadable_image_is_named_and_the_rest_finish(predict, tmp_path, capsys):
    write_image(tmp_path / "in" / "good.png")
    (tmp_path / "in" / "bad.png").write_text("no image")
    assert predict("sgdet", tmp_path / "in") == 1
    assert "bad.png: is not an image" in capsys.readouterr().err
    assert len(read_lines(tmp_path / "out" / "graphs.jsonl")) == 1


@pytest.mark.parametrize(
    ("last_object", "message"),
    [
        ({"label": "unicorn", "box": [0, 0, 9, 9]}, "boxes.jsonl, line 2: unknown class 'unicorn'"),
        ({"label": "hat", "box": [0, 0, 9]}, "boxes.jsonl, line 2: object 0: 'box' must be"),
    ],
)
def test_bad_boxes_give_one_message_and_no_output(predict, tmp_path, capsys, last_object, message):
    write_image(tmp_path / "a.png")
    objects = [{"label": "hat", "box": [0, 0, 9, 9]}, last_object]
    path = write_lines(
        tmp_path / "boxes.jsonl", [{"file_name": "a.png", "objects": [x]} for x in objects]
    )
    assert predict("predcls", "--boxes", path) == 1
    printed = capsys.readouterr()
    assert message in printed.err.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def graphs(tmp_path):
    return read_lines(tmp_path / "out" / "graphs.jsonl")


def test_the_same_pixels_give_the_same_graph_in_every_kind_of_file(predict, tmp_path):
    grey = Image.open(write_image(tmp_path / "x.png")).convert("L")
    deep = np.asarray(grey).astype(np.uint16) * 257
    turned, tags = grey.transpose(Image.Transpose.ROTATE_90), Image.Exif()
    tags[0x0112] = 6
    folder = tmp_path / "in"
    folder.mkdir()
    for name, image, options in [
        ("grey.PNG", grey, {}),
        ("palette.gif", grey, {}),
        ("alpha.png", grey.convert("RGBA"), {}),
        ("cmyk.tiff", grey.convert("CMYK"), {}),
        ("deep.png", Image.fromarray(deep), {}),
        ("float.tif", Image.fromarray(deep / np.float32(65535)), {}),
        ("straße 写真.webp", grey, {"lossless": True}),
        ("turned.png", turned, {"exif": tags}),
    ]:
        image.save(folder / name, **options)
    assert predict("sgdet", folder, "--no-pictures") == 0
    first, *others = (graph | {"file_name": ""} for graph in graphs(tmp_path))
    assert first["relations"]
    assert others == [first] * 7


def test_extreme_shapes_and_names(predict, tmp_path):
    sizes = {
        "a.png": (1, 1),
        "b.png": (4000, 30),
        "c.png": (1, 3000),
        os.fsdecode(b"\xff.png"): (9, 9),
        "z" * 250 + ".png": (9, 9),
    }
    for name, size in sizes.items():
        write_image(tmp_path / "in" / name, *size)
    assert (
        predict(
            "sgdet",
            tmp_path / "in",
            *("--export", "csv", "--export", "dot", "--export", "sentences"),
        )
        == 0
    )
    found = {os.path.basename(x["file_name"]): (x["width"], x["height"]) for x in graphs(tmp_path)}
    assert found == sizes
    assert len(list((tmp_path / "out" / "pictures").iterdir())) == 5


def test_it_neither_reads_its_own_drawings_nor_overwrites_other_pictures(predict, tmp_path):
    pictures = tmp_path / "out" / "pictures"
    mine = write_image(pictures / "a.png").read_bytes()
    for _ in range(2):
        assert predict("sgdet", tmp_path / "out") == 0
        assert len(graphs(tmp_path)) == 1
        assert sorted(path.name for path in pictures.iterdir()) == ["a-2.png", "a.png"]
    assert predict("sgdet", pictures / "a-2.png") == 1
    assert predict("sgdet", pictures, "--no-pictures") == 0
    assert [path.read_bytes() for path in pictures.iterdir()] == [mine]
    assert not (tmp_path / "out" / "gallery.html").exists()


def test_linked_folders_are_searched_once(predict, tmp_path):
    write_image(tmp_path / "elsewhere" / "a.png")
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(tmp_path / "in")
    assert predict("sgdet", tmp_path / "in") == 0
    assert [x["file_name"] for x in graphs(tmp_path)] == [str(tmp_path / "in" / "link" / "a.png")]


def test_its_graphs_serve_as_boxes(predict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "in" / "a.png")
    assert predict("sgdet", "in") == 0
    (found,) = graphs(tmp_path)
    (tmp_path / "out").rename("first")
    assert predict("predcls", "--boxes", "first/graphs.jsonl") == 0
    assert [x["box"] for x in graphs(tmp_path)[0]["objects"]] == [
        x["box"] for x in found["objects"]
    ]


def test_records_find_moved_images_by_the_end_of_their_paths(predict, tmp_path, capsys):
    records = []
    for camera, box in (("c1", [1, 1, 5, 5]), ("c2", [100, 100, 150, 150])):
        write_image(tmp_path / "in" / camera / "1.png")
        records.append({"file_name": f"{camera}/1.png", "objects": [{"box": box}]})
    assert (
        predict("sgcls", tmp_path / "in", "--boxes", write_lines(tmp_path / "b.json", records)) == 0
    )
    assert [x["objects"][0]["box"][0] for x in graphs(tmp_path)] == [1, 100]
    warnings = capsys.readouterr().err
    assert "line 2: a box lies wholly outside" in warnings


def test_all_unknown_labels_are_listed_at_once(predict, tmp_path, capsys):
    records = [
        {"file_name": "a.png", "objects": [{"label": x, "box": BOXES[0]}]}
        for x in ("yak", "Hat", "gnu")
    ]
    assert predict("predcls", "--boxes", write_lines(tmp_path / "b.jsonl", records)) == 1
    assert capsys.readouterr().err.endswith("--label-map can rename or drop: 'gnu', 'yak'\n")


def test_every_nth_frame_of_a_video(predict, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    video = cv2.VideoWriter(
        str(tmp_path / "in" / "clip.AVI"), cv2.VideoWriter_fourcc(*"MJPG"), 5, (64, 48)
    )
    for number in range(8):
        video.write(np.full((48, 64, 3), 30 * number, np.uint8))
    video.release()
    (tmp_path / "in" / "empty.mp4").touch()
    assert predict("sgdet", tmp_path / "in", "--every-nth-frame", 3) == 1
    assert "empty.mp4: is not a video" in capsys.readouterr().err
    assert [(x["frame"], x["width"]) for x in graphs(tmp_path)] == [(0, 64), (3, 64), (6, 64)]
    assert (tmp_path / "out" / "pictures" / "clip" / "frame_000006.png").exists()
    assert (tmp_path / "out" / "gallery.html").read_text().count("data:image/jpeg") == 3


class TestResume:
    @pytest.fixture
    def calls(self, monkeypatch):
        """The widths of the images that the model sees. The fourth is interrupted."""
        seen, run = [], SceneGraphPredictor.run

        def counted(self, rgb, given):
            seen.append(rgb.shape[1])
            if len(seen) == 4:
                raise KeyboardInterrupt
            return run(self, rgb, given)

        monkeypatch.setattr(SceneGraphPredictor, "run", counted)
        return seen

    def test_it_ends_as_a_straight_run_does(self, predict, tmp_path, calls):
        def outputs():
            names = ("graphs.jsonl", "custom_prediction.json", "gallery.html")
            return [(tmp_path / "out" / name).read_bytes() for name in names]

        options = (tmp_path / "in", "--export", "custom-prediction")
        for number in range(5):
            write_image(tmp_path / "in" / f"{number}.png", 40 + number)
        (tmp_path / "in" / "1.png").write_text("not yet an image")
        assert predict("sgdet", *options) == 130
        assert len(graphs(tmp_path)) == 3
        with open(tmp_path / "out" / "graphs.jsonl", "a") as file:
            file.write('{"file_name": "half a li')
        write_image(tmp_path / "in" / "1.png", 41)

        assert predict("sgdet", *options, "--resume") == 0
        assert calls == [40, 42, 43, 44, 41, 44]
        resumed = outputs()
        assert predict("sgdet", *options) == 0
        assert resumed == outputs()

    def test_a_finished_run_keeps_its_graphs_however_paths_are_spelt(
        self, predict, tmp_path, monkeypatch, calls
    ):
        monkeypatch.chdir(tmp_path)
        for name in "abc":
            write_image(tmp_path / "in" / f"{name}.png")
        export = ("--export", "custom-prediction")
        assert predict("sgdet", "in", *export) == 0
        assert predict("sgdet", tmp_path / "in" / "b.png", *export, "--resume") == 0
        assert [x["file_name"] for x in graphs(tmp_path)] == ["in/b.png", "in/a.png", "in/c.png"]
        assert len(calls) == 3

    def test_other_boxes_are_refused(self, predict, tmp_path, capsys):
        write_image(tmp_path / "a.png")
        for box, status in zip(BOXES, (0, 1), strict=True):
            path = write_lines(
                tmp_path / "b.jsonl", [{"file_name": "a.png", "objects": [{"box": box}]}]
            )
            assert predict("sgcls", "--boxes", path, "--resume") == status
        assert "was begun with other boxes" in capsys.readouterr().err

    def test_other_settings_are_refused(self, predict, tmp_path, capsys):
        image = write_image(tmp_path / "a.png")
        assert predict("sgdet", image) == 0
        assert predict("sgdet", image, "--resume", "--top-k", 3) == 1
        assert "was begun with other top_k" in capsys.readouterr().err
        assert len(graphs(tmp_path)[0]["relations"]) == 20


def test_a_threshold_and_merging_shorten_the_graph(predict, tmp_path):
    write_image(tmp_path / "a.png")
    objects = [{"label": "hat", "box": BOXES[0]}] * 2 + [{"label": "table", "box": BOXES[1]}]
    boxes = write_lines(tmp_path / "b.jsonl", [{"file_name": "a.png", "objects": objects}])

    def scores(*options):
        assert (
            predict(
                "predcls", "--boxes", boxes, "--no-graph-constraint", "--top-k", "all", *options
            )
            == 0
        )
        return [relation["score"] for relation in graphs(tmp_path)[0]["relations"]]

    everything = scores()
    assert scores("--min-score", everything[4]) == everything[:5]
    assert len(scores("--merge-iou", 0.9)) == len(everything) / 2


class TestCocoBoxes:
    def results(self, tmp_path, *entries):
        path = tmp_path / "results.json"
        keys = ("image_id", "category_id", "bbox", "score")
        path.write_text(json.dumps([dict(zip(keys, entry, strict=True)) for entry in entries]))
        return path

    def objects(self, tmp_path):
        return [[(x["label"], x["box"]) for x in graph["objects"]] for graph in graphs(tmp_path)]

    def test_standard_ids_with_a_label_map(self, predict, tmp_path):
        for name in ("000000000007.jpg", "000000000008.jpg"):
            write_image(tmp_path / "in" / name)
        box = [2, 4, 10, 6]
        # Person, dining table, toaster, an unsure horse, and an image that was not asked for.
        rows = [
            (7, 1, box, 0.9),
            (7, 67, box, 0.9),
            (7, 80, box, 0.9),
            (7, 19, box, 0.1),
            (9, 1, box, 1),
        ]
        (tmp_path / "map.json").write_text('{"Dining Table": " TABLE ", "toaster": null}')
        options = ("--label-map", tmp_path / "map.json", "--min-box-score", 0.5)
        assert (
            predict("predcls", tmp_path / "in", "--boxes", self.results(tmp_path, *rows), *options)
            == 0
        )
        assert self.objects(tmp_path) == [[("person", BOXES[0]), ("table", BOXES[0])], []]

    def test_names_from_an_annotation_file(self, predict, tmp_path, capsys):
        write_image(tmp_path / "a.png")
        index = {
            "images": [{"id": "x", "file_name": "a.png"}],
            "categories": [{"id": 0, "name": "Hat "}],
        }
        (tmp_path / "index.json").write_text(json.dumps(index))
        options = ("--coco-annotations", tmp_path / "index.json")
        good = ("x", 0, [2, 4, 10, 6], 1)
        assert predict("predcls", "--boxes", self.results(tmp_path, good), *options) == 0
        assert self.objects(tmp_path) == [[("hat", BOXES[0])]]
        assert (
            predict(
                "predcls",
                "--boxes",
                self.results(tmp_path, good, ("x", 0, [9, 4, -3, 6], 1)),
                *options,
            )
            == 1
        )
        assert "results.json: entry 1: 'bbox' is reversed" in capsys.readouterr().err
        index["images"][0]["width"] = 80
        (tmp_path / "index.json").write_text(json.dumps(index))
        assert predict("predcls", "--boxes", self.results(tmp_path, good), *options) == 1
        assert "its record says 80 x 30" in capsys.readouterr().err


@pytest.mark.parametrize(("count", "limit"), [(1001, "1,000"), (20_000, "10,000")])
def test_too_many_boxes_are_refused_at_once(predict, tmp_path, capsys, count, limit):
    objects = [{"label": "hat", "box": BOXES[0]}] * count
    boxes = write_lines(tmp_path / "b.jsonl", [{"file_name": "a.png", "objects": objects}])
    assert predict("predcls", "--boxes", boxes) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert ("b.jsonl, line 1" in message, message.endswith(f"the limit is {limit}")) == (True, True)


@pytest.mark.parametrize("side", [13_000, 20_000])
def test_too_many_pixels_are_refused_without_decoding(predict, tmp_path, capsys, side):
    (tmp_path / "huge.ppm").write_bytes(f"P6 {side} {side} 255 ".encode())
    assert predict("sgdet", tmp_path / "huge.ppm") == 1
    assert "160,000,000" in capsys.readouterr().err


@pytest.mark.parametrize("orientation", range(1, 9))
def test_custom_prediction_is_in_the_stored_frame_at_600_pixels(predict, tmp_path, orientation):
    stored, tags = np.zeros((30, 40, 3), np.uint8), Image.Exif()
    stored[4:10, 2:12, 0] = stored[5:25, 20:36, 1] = 255
    tags[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=tags)
    upright = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    objects = [{"box": upright.getchannel(channel).getbbox()} for channel in "RG"]
    boxes = write_lines(tmp_path / "b.jsonl", [{"file_name": "a.png", "objects": objects}])
    assert predict("sgcls", "--boxes", boxes, "--no-pictures", "--export", "custom-prediction") == 0

    (graph,) = graphs(tmp_path)
    info, predictions = (
        json.loads((tmp_path / "out" / f"custom_{x}.json").read_text())
        for x in ("data_info", "prediction")
    )
    record, order = predictions["0"], sorted(range(2), key=lambda i: -graph["objects"][i]["score"])
    assert info["idx_to_files"] == [str(tmp_path / "a.png")]
    np.testing.assert_allclose(record["bbox"], 20 * np.array(BOXES)[order], atol=1e-3)
    assert [info["ind_to_classes"][x] for x in record["bbox_labels"]] == [
        graph["objects"][i]["label"] for i in order
    ]
    assert record["rel_scores"] == sorted(record["rel_scores"], reverse=True)
    for pair, label, score, row in zip(
        *(record[f"rel_{x}"] for x in ("pairs", "labels", "scores", "all_scores")), strict=True
    ):
        (ours,) = (x for x in graph["relations"] if x["subject"] == order[pair[0]])
        assert (info["ind_to_predicates"][label], row[label]) == (ours["predicate"], score)
        assert score * np.prod(record["bbox_scores"]) == pytest.approx(ours["score"])


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_images(trained, tmp_path):
    def peak_memory(count):
        for number in range(count):
            write_image(tmp_path / "in" / f"{number}.png")
        weights = trained("sgdet") / "model_final.pth"
        options = [
            "--weights",
            weights,
            tmp_path / "in",
            "--output",
            tmp_path / "out",
            "--top-k",
            "2",
        ]
        options += ["--opts", "TEST.DETECTIONS_PER_IMAGE", "4", "INPUT.MIN_SIZE_TEST", "32"]
        child = subprocess.Popen([sys.executable, "-m", "sgg_d2", "predict", *options])
        _, status, usage = os.wait4(child.pid, 0)
        assert (status, len(graphs(tmp_path))) == (0, count)
        return usage.ru_maxrss

    few = peak_memory(200)
    assert peak_memory(2000) <= 1.1 * few


def test_a_copy_of_a_drawing_and_an_edit_before_resuming_survive(predict, tmp_path):
    out, first = tmp_path / "out", write_image(tmp_path / "a.png")
    assert predict("sgdet", first) == 0
    (out / "pictures" / "figure.png").write_bytes((out / "pictures" / "a.png").read_bytes())
    edited = write_lines(
        out / "graphs.jsonl", [graphs(tmp_path)[0] | {"relations": []}]
    ).read_text()
    assert predict("sgdet", first, "--resume") == 0
    assert predict("sgdet", write_image(tmp_path / "b.png")) == 0
    assert sorted(path.name for path in (out / "pictures").iterdir()) == ["b.png", "figure.png"]
    assert (out / "earlier_run_1" / "graphs.jsonl").read_text() == edited
