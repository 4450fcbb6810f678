"""Pascal VOC and labelme, which have a file for each image."""

import json
import math

import pytest

from sgg_d2 import InputError
from tests.data.box_reading import CASES, lay_out, read

BNDBOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>40.5</ymax></bndbox>"
CAT = ("cat", 10, 20, 50, 40.5)


def voc(stated="", inside=BNDBOX):
    item = f"<object><name>cat</name>{inside}</object>"
    return f"<annotation><filename>{stated}</filename>{item}</annotation>"


def shape(points=((10, 20), (50, 40.5)), kind="rectangle", label="cat", **more):
    return {"label": label, "points": points, "shape_type": kind, **more}


def labelme(stated="", shapes=None, **more):
    return json.dumps({"shapes": shapes or [shape()], "imagePath": stated, **more})


BOTH = pytest.mark.parametrize(("suffix", "write"), [(".xml", voc), (".json", labelme)])


@BOTH
@pytest.mark.parametrize(
    ("annotation", "image"),
    [
        ("{}/a", "{}/a.png"),
        ("{}/annotations/a", "{}/images/a.png"),
        ("{}/images/a", "{}/images/a.png"),
        ("annotations/{}/a", "images/{}/a.png"),
        ("{}/day 1/a", "{}/day 1/a.png"),
    ],
)
def test_split_folders_are_splits(tmp_path, suffix, write, annotation, image):
    for split in ("train", "valid"):
        files = {annotation.format(split) + suffix: write("a.png"), image.format(split): None}
        lay_out(tmp_path, files)
    result = read(tmp_path, tmp_path)
    assert result.splits == {"train": [image.format("train")], "val": [image.format("valid")]}
    assert list(result.boxes.values()) == [[CAT], [CAT]]


@BOTH
@pytest.mark.parametrize("stated", ["", "old.jpg", "a", r"D:\photos\a.png", r"..\gone\a.png"])
def test_a_stale_name_gives_way_to_the_file_s_own(tmp_path, suffix, write, stated):
    lay_out(tmp_path, {f"a{suffix}": write(stated), "a.png": None})
    assert read(tmp_path, tmp_path).boxes == {"a.png": [CAT]}


@BOTH
def test_two_images_that_could_be_meant_are_reported(tmp_path, suffix, write):
    lay_out(tmp_path, {f"a{suffix}": write("b.png"), "b.png": None})
    assert read(tmp_path, tmp_path).boxes == {"b.png": [CAT]}
    result = read(lay_out(tmp_path, {"a.png": None}), tmp_path)
    assert list(result.boxes) == ["a.png" if write is voc else "b.png"]
    assert result.found == {"TWO_IMAGES": 1}


@BOTH
def test_a_foreign_file_is_counted_and_a_damaged_one_named(tmp_path, suffix, write):
    foreign = "<settings/>" if write is voc else '{"theme": 1}'
    lay_out(tmp_path, {f"a{suffix}": write(), "a.jpg": None, f"b{suffix}": foreign})
    lay_out(tmp_path, {f"._a{suffix}": "\0"})
    assert read(tmp_path, tmp_path).found == {"OTHER_FILE": 1}
    lay_out(tmp_path, {f"c{suffix}": write()[:-5]})
    for source in (tmp_path, tmp_path / f"c{suffix}"):
        with pytest.raises(InputError, match=rf"c\{suffix}: invalid"):
            read(source, tmp_path)


def test_the_lists_of_image_sets_are_splits(tmp_path):
    root = tmp_path / "VOCdevkit" / "VOC2007"
    for stem in ("a", "b", "c 1", "unlisted"):
        lay_out(root, {f"Annotations/{stem}.xml": voc(), f"JPEGImages/{stem}.jpg": None})
    lists = {"train": "a\n\nJPEGImages/b.jpg\n", "val": "c 1\nabsent\n", "trainval": "a\nb\nc 1\n"}
    lists["cat_train"] = "a -1\nb  1\n"
    lay_out(root, {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
    images = root / "JPEGImages"
    for source in (root, root.parent):
        result = read(source, images)
        assert result.splits == {"train": ["a.jpg", "b.jpg"], "val": ["c 1.jpg"]}
        assert result.found == {"UNLISTED_FILE": 1, "LISTED_WITHOUT_FILE": 1}
    assert len(read(root / "ImageSets/Main/trainval.txt", images).graphs) == 3
    assert list(read(root / "ImageSets/Main/cat_train.txt", images).boxes) == ["b.jpg"]
    assert len(read(root / "Annotations", images).graphs) == 4


def test_a_part_is_counted_and_a_difficult_object_marked():
    result = read(CASES / "voc/Annotations/yard.xml", CASES)
    assert [item.extras for item in result.graphs[0].objects] == [None, None, {"difficult": True}]
    assert result.found == {"PART": 1}


TURN = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
TURNED = f"<cx>30</cx><cy>30</cy><w>40</w><h>20</h><angle>{math.pi / 2}</angle>"


@pytest.mark.parametrize(
    ("inside", "box"),
    [
        (BNDBOX.upper(), CAT[1:]),
        (BNDBOX.replace("40.5", "40") + TURN, (20, 10, 40, 50)),
        (f"<robndbox>{TURNED}</robndbox>", (20, 10, 40, 50)),
        ("<polygon><x1>5</x1><y1>9</y1><x2>1</x2><y2>2</y2></polygon>", (1, 2, 5, 9)),
        ("<polygon><pt><x>5</x><y>9</y></pt><pt><x>1</x><y>2</y></pt></polygon>", (1, 2, 5, 9)),
    ],
)
def test_other_tools_shapes_in_voc_are_enclosed(tmp_path, inside, box):
    lay_out(tmp_path, {"a.xml": voc(inside=inside + "<score>0.5</score><mood/>"), "a.jpg": None})
    result = read(tmp_path, tmp_path)
    assert result.boxes == {"a.jpg": [("cat", *box)]}
    assert (result.graphs[0].objects[0].score, result.keys) == (0.5, {"mood"})


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", voc(inside=""), "line 1: <object> has no <bndbox>"),
        ("a.xml", voc(inside=BNDBOX.replace("40.5", "40,5")), "<ymax> must be a finite number"),
        ("a.xml", voc(inside=BNDBOX.replace("50", "5")), "<bndbox> is reversed"),
        ("a.json", labelme(shapes=[shape(kind="star")]), "shape 0: unknown shape_type 'star'"),
        ("a.json", labelme(shapes=[shape([[1, 2]], "circle")]), "a circle needs its centre"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(lay_out(tmp_path, {name: text}), tmp_path)


def test_x_anylabeling_has_four_corners_scores_and_no_size(tmp_path):
    corners = [[10, 20], [50, 20], [50, 40.5], [10, 40.5]]
    shapes = [shape(corners, score=0.8, group_id=0), shape(corners, "rotation", direction=0.0)]
    text = labelme(r"..\pictures\b.png", shapes, imageWidth=-1, flags={"day": True, "wet": False})
    result = read(lay_out(tmp_path, {"json/a.json": text, "pictures/b.png": None}), tmp_path)
    assert result.boxes == {"pictures/b.png": [CAT, CAT]}
    (graph,) = result.graphs
    assert (graph.width, graph.objects[0].score) == (400, 0.8)
    assert graph.objects[0].extras == {"group_id": 0}
    assert (result.found, result.keys) == ({"IMAGE_TAG": 1, "ENCLOSED_SHAPE": 1}, set())


def test_polygons_of_one_label_and_group_are_one_object(tmp_path):
    shapes = [
        shape([[1, 1], [5, 1], [5, 5]], "polygon", group_id=1),
        shape([[7, 2], [9, 2], [9, 8]], None, group_id=1),
        shape([[1, 1], [2, 1], [2, 2]], "polygon", "dog", group_id=1),
        shape(group_id=1),
        shape(label="__ignore__"),
    ]
    result = read(lay_out(tmp_path, {"a.json": labelme("a.png", shapes), "a.png": None}), tmp_path)
    assert result.boxes == {"a.png": [("cat", 1, 1, 9, 8), ("dog", 1, 1, 2, 2), CAT]}
    assert (result.found["JOINED_PIECE"], result.found["IGNORED_REGION"]) == (1, 1)


def test_an_image_that_is_only_embedded_is_said_to_be(tmp_path, caplog):
    lay_out(tmp_path, {"a.json": labelme("a.png", imageData="AAAA", imageWidth=9, imageHeight=9)})
    read(tmp_path, tmp_path).dataset.warn_of_losses()
    assert "exist only inside their annotation file, as 'imageData'" in caplog.text
    assert not read(lay_out(tmp_path, {"a.png": None}), tmp_path).found
