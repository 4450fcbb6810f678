"""YOLO's data sets, and the label files that its detectors save."""

import pytest

from sgg_d2 import InputError
from sgg_d2.data.formats import read_annotations
from tests.data.box_reading import CASES, lay_out, read

ROW = "1 0.5 0.5 0.25 0.5"
BOX = (150, 50, 250, 150)
DOG = ("dog", *BOX)
NAMES = "names: [cat, dog]\n"
USUAL = {"images/train/a.png": None, "labels/train/a.txt": ROW, "images/val/a.png": None}


def test_the_splits_and_the_order_of_the_names_are_the_data_set_s():
    folder = CASES / "yolo_dataset"
    assert read(folder, folder / "images").splits == {
        "train": ["train/lawn.png", "train/yard.png"],
        "val": ["val/shed.png"],
    }
    classes = read_annotations(f"{folder}:val").vocabulary.classes
    assert classes == ("table", "person", "horse", "hat", "cup")


@pytest.mark.parametrize(
    "settings",
    [
        "train: images/train\nval: images/val\ntest:  # none\nnc: 2\n" + NAMES,
        "path: ../datasets/pets\ntrain: images/train\nval: [images/val]\nnames: {0: cat, 1: dog}",
        "train: ../images/train\nvalidation: ../images/val/\ntest: null\nnames:\n- cat\n- dog",
        "train: /content/pets/images/train\nval: C:\\pets\\images\\val\n" + NAMES,
        "path: .\nTrain: Train.txt\nValidation: lists/val.txt\n" + NAMES,
        '{"train": "images/train", "val": "images/val", "names": ["cat", "dog"]}',
        "train: images/train\nval: images/val\nnames: data/pets.names",
    ],
)
def test_data_yaml_in_its_forms(tmp_path, settings):
    lists = {"Train.txt": "data/images/train/a.png\n", "lists/val.txt": "./images/val/a.png\n\n"}
    lay_out(tmp_path, {**USUAL, **lists, "pets.yml": settings, "pets.names": "cat\ndog\n"})
    result = read(tmp_path, tmp_path / "images")
    assert result.boxes == {"train/a.png": [DOG], "val/a.png": []}
    assert (list(result.splits), result.keys) == (["train", "val"], set())
    assert result.found == {"NO_LABELS": 1}


def test_roboflow_names_a_split_that_is_not_there(tmp_path):
    settings = "train: ../train/images\ntest: ../test/images\nnc: 2\nnames: [no, 007]\nsize: 3"
    files = {"train/images/a.rf.1.jpg": None, "train/labels/a.rf.1.txt": ROW, "images/b.jpg": None}
    lay_out(tmp_path, {"data.yaml": settings, "train/labels/gone.txt": ROW, **files})
    result = read(tmp_path, tmp_path)
    assert result.boxes == {"train/images/a.rf.1.jpg": [("007", *BOX)]}
    assert result.found == {"ABSENT_SPLIT": 1, "ANNOTATION_WITHOUT_IMAGE": 1}
    assert result.keys == {"size"}


@pytest.mark.parametrize("has_settings", [True, False])
def test_darknet_has_the_labels_beside_the_images(tmp_path, has_settings):
    files = {"obj_train_data/a.png": None, "obj_train_data/a.txt": ROW, "obj.names": "cat\ndog\n"}
    files |= {"obj_train_data/b.png": None, "obj_train_data/b.txt": ""}
    files["train.txt"] = "data/obj_train_data/a.png\ndata/obj_train_data/b.png\n"
    if has_settings:
        files["obj.data"] = "classes = 2\ntrain = data/train.txt\nnames = data/obj.names\n"
    result = read(lay_out(tmp_path, files), tmp_path / "obj_train_data")
    assert result.boxes == {"a.png": [DOG], "b.png": []}
    assert (list(result.splits), result.found) == (["train"], {})


def test_nothing_in_data_yaml_is_run(tmp_path):
    code = f"open(r'{tmp_path}/ran', 'w')"
    script = f'download: {code}\nx: !!python/object/apply:eval ["{code}"]\n'
    lay_out(tmp_path, {"data.yaml": "train: images/train\n" + NAMES + script})
    with pytest.raises(InputError, match="nothing is downloaded"):
        read(tmp_path, tmp_path)
    assert read(lay_out(tmp_path, USUAL), tmp_path).boxes == {"images/train/a.png": [DOG]}
    assert not (tmp_path / "ran").exists()


def bomb(width):
    levels = (f"a{n + 1}: &a{n + 1} [{f'*a{n},' * width}]\n" for n in range(40))
    return "a0: &a0 [x]\n" + "".join(levels) + "names: *a40"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (bomb(9), "aliases, and the limit is 100"),
        (bomb(2), "name 1 must be non-empty text"),
        ("names: " + "[" * 600, "nested too deeply"),
        ("names: [cat\nval: x: y", "invalid YAML at line 3"),
        ("nc: 3\n" + NAMES, "'nc' is 3, but 'names' has 2"),
        ("names:\n  0: cat\n  0: dog", "line 4 repeats '0'"),
        ("names: [cat]", r"a\.txt, line 1: the class is 1, which has no name"),
    ],
    ids=["wide", "deep", "nested", "syntax", "count", "repeat", "class"],
)
def test_bad_settings_are_named(tmp_path, settings, message):
    lay_out(tmp_path, {**USUAL, "data.yaml": "train: images/train\n" + settings})
    with pytest.raises(InputError, match=message):
        read(tmp_path, tmp_path)


def predictions(folder, *texts, **options):
    files = {"classes.txt": "cat\ndog\n"}
    for number, text in enumerate(texts):
        files |= {f"labels/{number}.txt": text, f"images/{number}.png": None}
    return read(lay_out(folder, files) / "labels", folder / "images", **options)


CORNERS = "1 0.375 0.25 0.625 0.25 0.625 0.75 0.375 0.75"
POSE = ROW + " 0.5 0.4 0.9" * 16 + " 0 0 0.1"


@pytest.mark.parametrize(
    ("row", "endings", "scores", "tracks", "doubt"),
    [
        (ROW, ["0.9", "1"], [0.9, 1], [None, None], None),
        (ROW, ["1", "2"], [None, None], [1, 2], None),
        (ROW, ["1", "1"], [1, 1], [None, None], "ALL_ONES"),
        (ROW, ["0.9 1", "0.8 2", "0.7"], [0.9, 0.8, 0.7], [1, 2, None], None),
        (ROW, ["0.9 1", "0.8 1"], [0.9, 0.8], [1, 1], "LONE_TRACK"),
        (CORNERS, ["0.9", "0.8 12", ""], [0.9, 0.8, None], [None, 12, None], "ENCLOSED_SHAPE"),
        (POSE, ["", "0.9", "0.8 1"], [None, 0.9, 0.8], [None, None, 1], "KEYPOINTS"),
    ],
    ids=["scores", "tracks", "ones", "both", "one track", "turned", "poses"],
)
def test_what_follows_the_shape(tmp_path, row, endings, scores, tracks, doubt):
    result = predictions(tmp_path, *(f"{row} {ending}" for ending in endings))
    objects = [graph.objects[0] for graph in result.graphs]
    assert {item.box for item in objects} == {BOX}
    assert [item.score for item in objects] == scores
    assert [(item.extras or {}).get("track_id") for item in objects] == tracks
    assert list(result.found) == ([doubt] if doubt else [])


def test_a_polygon_may_end_at_the_image_s_edge(tmp_path):
    result = predictions(tmp_path, "1 0 0 0.5 0 0.5 1", "1 0 0 0.5 1 0.5 0.5")
    assert list(result.boxes.values()) == [[("dog", 0, 0, 200, 200)]] * 2


def test_declared_keypoints_are_left_out(tmp_path):
    files = {"labels/train/a.txt": ROW + " 0.1 0.1 2 0 0 0"}
    lay_out(tmp_path, {**USUAL, **files, "data.yaml": "train: images/train\n" + NAMES})
    with pytest.raises(InputError, match="state 'kpt_shape'"):
        read(tmp_path, tmp_path)
    lay_out(tmp_path, {"data.yaml": "train: images/train\nkpt_shape: [2, 3]\n" + NAMES})
    assert read(tmp_path, tmp_path).boxes == {"images/train/a.png": [DOG]}


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5,0.5,0.25,0.5",
        "1, 0.5, 0.5, 0.25, 0.5,",
        "1;0,5;0,5;0,25;0,5",
        "1\t0,5\t0,5\t0,25\t0,5",
        "# made by hand\nclass x y w h\n\n1.0e+00 5e-1 .5 0.25 0.5  # a dog",
    ],
)
def test_rows_as_people_save_them(tmp_path, text):
    assert predictions(tmp_path, text).boxes == {"0.png": [DOG]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 200 100 100 100", "fractions of the image"),
        (ROW + " 87.5", "neither a score"),
        ("1 0.5 0.5", "at least four numbers"),
        ("dog 0.5 0.5 0.25 0.5", "the class must be"),
        ("1 0.5 0.5 -0.1 0.5", "width and height are -0.1"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"0\.txt, line 1: .*{message}"):
        predictions(tmp_path, text)


def test_names_are_the_user_s_or_a_file_s_or_the_numbers(tmp_path):
    assert predictions(tmp_path, ROW, class_names={1: "fox"}).boxes == {"0.png": [("fox", *BOX)]}
    other = lay_out(tmp_path / "other", {"coco.names": "ant\nbee\n"})
    assert predictions(tmp_path, ROW, names=other).boxes == {"0.png": [("bee", *BOX)]}
    (tmp_path / "classes.txt").unlink()
    result = read(tmp_path, tmp_path / "images")
    assert (result.boxes, result.found) == ({"0.png": [("1", *BOX)]}, {"MISSING_NAMES": 1})


def test_a_run_s_boxes_go_to_the_named_images_and_not_to_its_pictures(tmp_path):
    files = {"run/labels/a.txt": ROW, "run/a.jpg": None, "run/args.yaml": "val: true"}
    lay_out(tmp_path, {**files, "photos/a.png": None, "photos/b.png": None})
    named = [tmp_path / "photos/a.png", tmp_path / "photos/b.png"]
    for where in ({"image_files": named}, {"images": tmp_path / "photos"}):
        result = read(tmp_path / "run", tmp_path, class_names={1: "dog"}, **where)
        assert result.boxes == {"photos/a.png": [DOG], "photos/b.png": []}
    assert read(tmp_path / "run", tmp_path).found["PICTURES_OF_A_RUN"] == 1
    (tmp_path / "run/labels/a.txt").unlink()
    assert list(read(tmp_path / "run", tmp_path, image_files=named).boxes.values()) == [[], []]


def test_frames_are_counted_from_one(tmp_path):
    files = {f"labels/my_clip_{number}.txt": ROW for number in (10, 1, 2, 3)}
    lay_out(tmp_path, {**files, "my_clip.mp4": "", "my_clip_3.png": None})
    named = [tmp_path / "my_clip.mp4", tmp_path / "my_clip_3.png"]
    frames = [("my_clip.mp4", number) for number in (0, 1, 9)]
    assert list(read(tmp_path, tmp_path, image_files=named).boxes) == ["my_clip_3.png", *frames]


def test_labels_are_not_given_to_the_wrong_images(tmp_path):
    lay_out(tmp_path, {"labels/a.txt": ROW, "x/a.png": None, "y/a.png": None, "z/b.png": None})
    with pytest.raises(InputError, match="could be of an image in"):
        read(tmp_path, tmp_path, image_files=[tmp_path / "x/a.png", tmp_path / "y/a.png"])
    with pytest.raises(InputError, match="none of its label files"):
        read(tmp_path, tmp_path, images=tmp_path / "z")


def test_each_split_of_bare_labels_gets_its_own_images(tmp_path):
    lay_out(tmp_path, {**USUAL, "labels/val/a.txt": "", "classes.txt": "cat\ndog\n"})
    for where in ({}, {"image_files": sorted(tmp_path.rglob("*.png"))}):
        result = read(tmp_path / "labels", tmp_path / "images", **where)
        assert result.splits == {"train": ["train/a.png"], "val": ["val/a.png"]}
        assert result.boxes == {"train/a.png": [DOG], "val/a.png": []}
