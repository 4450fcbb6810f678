"""The forms that Label Studio's export takes."""

import base64
import json
from pathlib import Path

import pytest

from sgg_d2 import InputError
from sgg_d2.data.formats import json_stream
from tests.data.test_relation_formats import CASES, read
from tests.support import write_image

SQUARE = {"x": 10, "y": 20, "width": 10, "height": 20}  # 40, 40, 80, 80 on 400 x 200.


def entry(kind, value, key="a", **others):
    size = {"original_width": 400, "original_height": 200}
    return {"id": key, "type": kind, "to_name": "image", "value": value} | size | others


def box(label, key="a", **others):
    return entry("rectanglelabels", SQUARE | {"rectanglelabels": [label]}, key, **others)


def task(*result, image="a.png", **others):
    return {"data": {"image": image}, "annotations": [{"result": list(result)}]} | others


def export(folder, *tasks):
    (folder / "export.json").write_text(json.dumps(tasks))
    return folder / "export.json"


def test_each_shape_becomes_the_box_around_it(tmp_path):
    ellipse = {"x": 50, "y": 50, "radiusX": 10, "radiusY": 10, "ellipselabels": ["egg"]}
    result = [
        entry("rectangle", SQUARE),
        entry("labels", SQUARE | {"labels": ["cup", "mug"]}),
        entry("textarea", SQUARE | {"text": ["chipped"]}, from_name="note"),
        entry("polygonlabels", {"points": [[10, 5], [50, 50], [5, 20]], "polygonlabels": ["x"]}, 2),
        entry("ellipselabels", ellipse, 3),
        entry("ellipselabels", ellipse | {"rotation": 90}, 4),
        entry("rectangle", SQUARE, 5),
        entry("choices", SQUARE | {"choices": ["pot"]}, 5),
        entry("rectangle", SQUARE, 6),
        entry("keypointlabels", {"x": 1, "y": 1, "width": 1, "keypointlabels": ["eye"]}, 7),
        entry("brushlabels", {"format": "rle", "rle": [0], "brushlabels": ["sky"]}, 8),
        entry("choices", {"choices": ["indoors"]}, 9),
        {"type": "relation", "from_id": "a", "to_id": 7, "labels": ["has"]},
    ]
    (graph,), found = read(export(tmp_path, task(*result)))
    assert [(item.label, item.box) for item in graph.objects] == [
        ("cup", (40, 40, 80, 80)),
        ("x", (20, 10, 200, 100)),
        ("egg", (160, 80, 240, 120)),
        ("egg", (180, 60, 220, 140)),
        ("pot", (40, 40, 80, 80)),
    ]
    assert graph.objects[0].extras == {"attributes": {"note": ["chipped"]}}
    once = "FURTHER_LABEL NAMELESS_OBJECT NOT_A_BOX UNREAD_REGION IMAGE_TAG DANGLING_RELATION"
    assert found == dict.fromkeys(once.split(), 1) | {"ENCLOSED_SHAPE": 3}


def test_a_project_without_labels_gives_bare_boxes(tmp_path):
    (graph,), _ = read(export(tmp_path, task(entry("rectangle", SQUARE))))
    assert [(item.label, item.box) for item in graph.objects] == [(None, (40, 40, 80, 80))]


def test_the_ground_truth_is_read_or_else_the_latest_annotation(tmp_path):
    def annotation(label, year, **others):
        return {"result": [box(label, score=0.5)], "updated_at": f"{year}-01-01T00:00Z"} | others

    old, new = annotation("old", 2020), annotation("new", 2024)
    tasks = [
        task(annotations=[new, old, annotation("skip", 2025, was_cancelled=True)], predictions=[7]),
        task(annotations=[old | {"ground_truth": True}, new], predictions=[new]),
        task(annotations=[], predictions=[new], drafts=[new]),
    ]
    graphs, found = read(export(tmp_path, *tasks))
    assert [(x.objects[0].label, x.objects[0].score) for x in graphs] == [
        ("new", None),
        ("old", None),
    ]
    assert found == {
        "OTHER_ANNOTATION": 2,
        "OTHER_PREDICTION": 1,
        "UNANNOTATED_TASK": 1,
        "DRAFT": 1,
    }


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/upload/4/3f9c1a7e-caf%C3%A9.png", "3f9c1a7e-café.png"),
        ("/data/upload/4/3f9c1a7e-yard.png", "yard.png"),
        ("/storage-data/uploaded/?filepath=upload/4/3f9c1a7e-a.png", "3f9c1a7e-a.png"),
        ("/data/local-files/?d=farm/day%201/a%2Bb.png", "day 1/a+b.png"),
        ("/data/local-files/?d=farm%5Cday%5Ca.png", "day/a.png"),
        ("https://labels.invalid/data/local-files/?d=farm/a.png", "a.png"),
        ("https://photos.invalid/x/a%20b.png?signature=c%2Fd.png#top", "a b.png"),
        ("s3://bucket/farm/100%25 #1.png", "100%25 #1.png"),
        (
            f"/tasks/1/resolve/?fileuri={base64.urlsafe_b64encode(b'gs://b/a.png').decode()}",
            "a.png",
        ),
        ("C:\\farm\\a.png", "a.png"),
    ],
)
def test_an_image_is_found_on_the_disk_by_its_address(tmp_path, address, name):
    image = write_image(tmp_path / "images" / name, 400, 200)
    source = export(tmp_path, task(box("cup"), data={"note": "hello", "photo": address}))
    for options in ({}, {"images": tmp_path / "images"}):
        assert Path(read(source, **options)[0][0].file_name) == image


def test_two_uploads_of_one_name_do_not_share_a_file(tmp_path):
    write_image(tmp_path / "a.png")
    tasks = [task(image=f"/data/upload/1/0000000{n}-a.png") for n in (1, 2)]
    tasks[0]["annotations"] = tasks[1]["annotations"] = [{"result": [box("cup")]}]
    assert [Path(x.file_name).exists() for x in read(export(tmp_path, *tasks))[0]] == [False] * 2


@pytest.mark.parametrize("stated", [(None, None), (1, 1), (800, 400)])
def test_percentages_fit_the_image_whatever_size_it_was_shown_at(tmp_path, stated):
    write_image(tmp_path / "a.png", 400, 200)
    region = box("cup", original_width=stated[0], original_height=stated[1])
    (graph,), _ = read(export(tmp_path, task(region)))
    assert (graph.width, graph.height, graph.objects[0].box) == (400, 200, (40, 40, 80, 80))


def test_one_task_may_stand_alone_and_a_large_file_is_streamed(tmp_path, monkeypatch):
    (tmp_path / "1.json").write_text(json.dumps(task(box("cup"))))
    whole = read(CASES / "label_studio")
    monkeypatch.setattr(json_stream, "STREAM_FROM_BYTES", 0)
    assert read(tmp_path / "1.json")[0][0].objects[0].label == "cup"
    assert read(CASES / "label_studio") == whole


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"image": "a.png", "annotator": 1, "annotation_id": 1, "label": []}, "JSON-MIN.* as JSON"),
        (task(annotations=[]), "no task has an annotation"),
        (task(box("a"), box("b", 2, to_name="other")), "several images"),
        (task(data={"left": "a.png", "right": "b.png"}), "call that key 'image'"),
        (task(box("a"), entry("rectangle", SQUARE | {"x": 1})), "region a: several regions"),
        (task({"type": "relation", "from_id": 1, "to_id": 2, "direction": "up"}), "right, left or"),
    ],
)
def test_what_cannot_be_read_is_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(export(tmp_path, content))
