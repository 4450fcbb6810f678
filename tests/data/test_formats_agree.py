"""One scene in every format, and what each format adds to it."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

from sgg_d2 import InputError
from sgg_d2.cli import main
from sgg_d2.data import read_annotations
from sgg_d2.data.annotations import record_arrays
from sgg_d2.data.formats import json_stream, open_dataset
from sgg_d2.data.inspection import inspect_dataset
from sgg_d2.utils import files

WIDTH, HEIGHT = 200, 120
CLASSES, PREDICATES = ["cat", "mat", "lamp"], ["on", "near"]
BOXES = [[50, 10, 90, 70], [20, 60, 180, 110], [150, 5, 170, 50]]  # One of each class, in order.
ROWS = [[0, 1, 0], [2, 0, 1]]
XYWH = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in BOXES]
SIZE = {"width": WIDTH, "height": HEIGHT}
CSV_HEADER = (
    "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,"
    "RelationshipLabel"
)


def jsonl():
    objects = [{"label": name, "box": box} for name, box in zip(CLASSES, BOXES, strict=True)]
    relations = [{"subject": s, "predicate": PREDICATES[p], "object": o} for s, o, p in ROWS]
    record = {"file_name": "images/7.jpg", "objects": objects, "relations": relations}
    return {"data.jsonl": record}


def vrd():
    ends = [{"category": i, "bbox": [b[1], b[3], b[0], b[2]]} for i, b in enumerate(BOXES)]
    relations = [{"subject": ends[s], "predicate": p, "object": ends[o]} for s, o, p in ROWS]
    names = {"objects.json": CLASSES, "predicates.json": PREDICATES}
    return {"annotations_test.json": {"7.jpg": relations}, **names}


def keyed_box(position):
    return dict(zip("xywh", XYWH[position], strict=True))


def vg_objects():
    return [
        {"object_id": 10 + i, "names": [name], **keyed_box(i)} for i, name in enumerate(CLASSES)
    ]


def vg_relationships():
    ends = vg_objects()
    ends[2]["name"] = ends[2].pop("names")[0]
    relations = [
        {"subject": ends[s], "predicate": f"{PREDICATES[p].upper()} ", "object": ends[o]}
        for s, o, p in ROWS
    ]
    return {
        "relationships.json": [{"image_id": 7, "relationships": relations}],
        "objects.json": [{"image_id": 7, "objects": vg_objects()[:2]}],
        "image_data.json": [{"image_id": 3, "width": 1, "height": 1}, {"image_id": 7, **SIZE}],
    }


def vg_scene_graphs():
    relations = [
        {"subject_id": 10 + s, "predicate": PREDICATES[p], "object_id": 10 + o} for s, o, p in ROWS
    ]
    record = {"image_id": 7, "objects": vg_objects(), "relationships": relations}
    return {"scene_graphs.json": [record]}


def vg150():
    centered = [[x + w / 2, y + h / 2, w, h] for x, y, w, h in XYWH]
    tables = {
        **{"split": [0], "img_to_first_box": [0], "img_to_last_box": [2]},
        **{"img_to_first_rel": [0], "img_to_last_rel": [1], "labels": [[1], [2], [3]]},
        "boxes_1024": (np.array(centered) * 1024 / WIDTH).round().astype(np.int32),
        "relationships": [row[:2] for row in ROWS],
        "predicates": [[row[2] + 1] for row in ROWS],
    }
    names = {
        "idx_to_label": dict(enumerate(CLASSES, 1)),
        "idx_to_predicate": dict(enumerate(PREDICATES, 1)),
    }
    images = [{"image_id": 7, **SIZE}]
    return {"mine.h5": tables, "mine-dicts.json": names, "image_data.json": images}


def gqa():
    objects = {str(i): {"name": name, **keyed_box(i)} for i, name in enumerate(CLASSES)}
    objects["0"]["relations"] = [{"name": "on", "object": "1"}]
    objects["2"]["relations"] = {"99": {"name": "near", "object": "0"}}
    return {"val_sceneGraphs.json": {"7": {"objects": objects, **SIZE}}}


def gqa_200():
    lists = {
        "filenames_all": ["7.jpg"],
        "img_info_all": [SIZE],
        "gt_boxes_all": [BOXES],
        "gt_classes_all": [[1, 2, 3]],
        "relationships_all": [[[s, o, p + 1] for s, o, p in ROWS]],
    }
    names = {
        "ind_to_classes": ["__background__", *CLASSES],
        "ind_to_predicates": ["__background__", *PREDICATES],
    }
    return {"GQA_200_Train.json": lists, "GQA_200_ID_Info.json": names}


def psg():
    record = {"image_id": "7", "file_name": "images/7.jpg", "relations": ROWS, **SIZE}
    record["annotations"] = [
        {"bbox": box, "bbox_mode": 0, "category_id": i} for i, box in enumerate(BOXES)
    ]
    record["segments_info"] = [{"iscrowd": 0} for _ in BOXES]
    names = {"thing_classes": CLASSES[:2], "stuff_classes": CLASSES[2:]}
    rest = {"predicate_classes": PREDICATES, "test_image_ids": ["7"]}
    return {"psg.json": {"data": [record], **names, **rest}}


def open_images_csv():
    def corners(position):
        x1, y1, x2, y2 = BOXES[position]
        return f"{x1 / WIDTH:.5f},{x2 / WIDTH:.5f},{y1 / HEIGHT:.5f},{y2 / HEIGHT:.5f}"

    rows = [f"7,/m/{s},/m/{o},{corners(s)},{corners(o)},{PREDICATES[p]}" for s, o, p in ROWS]
    rows.append(f"7,/m/0,/m/fluffy,{corners(0)},{corners(0)},is")
    names = "".join(f"/m/{i},{name}\n" for i, name in enumerate(CLASSES))
    return {"test-vrd.csv": "\n".join([CSV_HEADER, *rows]), "class-descriptions.csv": names}


def open_images_json():
    record = {"img_fn": "7", "img_size": [WIDTH, HEIGHT], "bbox": BOXES, "det_labels": [0, 1, 2]}
    names = {"obj": CLASSES, "rel": PREDICATES}
    return {"vrd-val-anno.json": [record | {"rel": ROWS}], "categories_dict.json": names}


def plain_coco():
    return {
        "images": [{"id": 5, "file_name": "7.jpg", **SIZE}],
        "categories": [{"id": 4 * i, "name": name} for i, name in enumerate(CLASSES)],
        "annotations": [
            {"id": 90 - i, "image_id": 5, "category_id": 4 * i, "bbox": box, "segmentation": None}
            for i, box in enumerate(XYWH)
        ],
    }


def coco(first_id=0):
    relations = [
        {"image_id": 5, "subject_id": 90 - s, "object_id": 90 - o, "predicate_id": p + first_id}
        for s, o, p in ROWS
    ]
    names = PREDICATES if first_id else [{"id": i, "name": x} for i, x in enumerate(PREDICATES)]
    content = plain_coco() | {"rel_categories": names, "rel_annotations": relations}
    return {"valid/_annotations.coco.json": content}


def coco_with_listed_predicates():
    return coco(first_id=1)


def coco_rel_file(background=()):
    rows = [[s, o, p + len(background)] for s, o, p in ROWS]
    relations = {"rel_categories": [*background, *PREDICATES], "train": {}, "val": {"5": rows}}
    return {"val.json": plain_coco(), "rel.json": relations}


def coco_rel_file_with_background():
    return coco_rel_file(["__background__"])


UPRIGHT = [jsonl, psg, coco, coco_with_listed_predicates]
AS_STORED = [
    *(vrd, vg_relationships, vg_scene_graphs, vg150, gqa, gqa_200),
    *(open_images_csv, open_images_json, coco_rel_file, coco_rel_file_with_background),
]
every_format = pytest.mark.parametrize("build", UPRIGHT + AS_STORED)


def write(folder, contents, encoding="utf-8", image=True):
    """Returns the first file, which holds the relations."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".h5"):
            with h5py.File(folder / name, "w") as file:
                file.update(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            (folder / name).write_text(f"\n{text}\n\n", encoding=encoding, newline="\r\n")
    if image:
        write_picture(folder / "images" / "7.jpg")
    return folder / next(iter(contents))


def write_picture(path, size=(WIDTH, HEIGHT), orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags = Image.Exif()
    tags[0x0112] = orientation
    Image.new("RGB", size).save(path, exif=tags)


def assert_is_the_scene(annotations):
    (record,), names = annotations.records, annotations.vocabulary
    boxes, labels, rows = record_arrays(record)
    assert [names.classes[label] for label in labels] == CLASSES
    assert [[s, o, PREDICATES.index(names.predicates[p])] for s, o, p in rows] == ROWS
    assert (set(names.classes), set(names.predicates)) == (set(CLASSES), set(PREDICATES))
    np.testing.assert_allclose(boxes, BOXES, atol=0.5)
    assert (record["width"], record["height"]) == (WIDTH, HEIGHT)
    assert Image.open(record["file_name"]).format == "JPEG"


def found(source, **options):
    findings = inspect_dataset(open_dataset(source, **options)).findings
    return {kind.name.lower(): count for kind, count in findings.counts.items()}


def numbers_as_text(value):
    if isinstance(value, dict):
        return {key: numbers_as_text(item) for key, item in value.items()}
    return list(map(numbers_as_text, value)) if isinstance(value, list) else str(value)


@every_format
class TestEveryFormat:
    def test_file_and_folder_give_the_scene(self, build, tmp_path):
        assert_is_the_scene(read_annotations(write(tmp_path, build())))
        assert_is_the_scene(read_annotations(tmp_path))

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    @pytest.mark.parametrize("threshold", [0, 10**9], ids=["streamed", "whole"])
    def test_as_people_save_it(self, build, tmp_path, monkeypatch, encoding, threshold):
        monkeypatch.setattr(json_stream, "STREAM_FROM_BYTES", threshold)
        contents = {k: v if k.endswith(".h5") else numbers_as_text(v) for k, v in build().items()}
        write(tmp_path, contents, encoding)
        assert_is_the_scene(read_annotations(tmp_path))

    def test_conversion_can_be_moved_with_its_images(self, build, tmp_path):
        source, output = tmp_path / "old" / "data", tmp_path / "old" / "out" / "all.jsonl"
        write(source, build())
        assert main(["data", "convert", str(source), "--output", str(output)]) == 0
        (tmp_path / "old").rename(tmp_path / "new")
        assert_is_the_scene(read_annotations(tmp_path / "new" / "out" / "all.jsonl"))

    def test_it_is_counted_without_images(self, build, tmp_path, capsys):
        write(tmp_path, build(), image=False)
        assert main(["data", "check", str(tmp_path), "--json"]) == 0
        report = json.loads(capsys.readouterr().out)
        assert [report[key] for key in ("images", "objects", "relations")] == [1, 3, 2]
        assert report["predicates"] == {"near": 1, "on": 1}
        assert report["suspicious"]["missing_image"]["count"] == 1
        records = read_annotations(tmp_path, require_images=False).records
        assert len(records) == (build is not open_images_csv)

    def test_images_can_be_elsewhere(self, build, tmp_path):
        write(tmp_path / "me@home", build(), image=False)
        write_picture(tmp_path / "far" / "images" / "7.jpg")
        assert_is_the_scene(read_annotations(tmp_path / "me@home", images=tmp_path / "far"))
        assert_is_the_scene(read_annotations(f"{tmp_path}/me@home@{tmp_path}/far"))

    def test_it_declares_its_frame(self, build, tmp_path):
        write(tmp_path, build())
        size = (HEIGHT, WIDTH) if build in UPRIGHT else (WIDTH, HEIGHT)
        write_picture(tmp_path / "images" / "7.jpg", size, orientation=8)
        annotations = read_annotations(tmp_path)
        assert_is_the_scene(annotations)
        assert annotations.records[0]["exif"] is (build in UPRIGHT)
        assert "wrong_size" not in found(tmp_path)

    def test_any_wrong_value_is_read_or_refused(self, build, tmp_path):
        def damaged(value):
            yield from (None, "x", -1, [], {}, [[]])
            if isinstance(value, dict):
                for key, item in value.items():
                    yield {k: v for k, v in value.items() if k != key}
                    yield from (value | {key: each} for each in damaged(item))
            elif isinstance(value, list) and value:
                yield from ([each, *value[1:]] for each in damaged(value[0]))

        path = write(tmp_path, build())
        for name, content in build().items():
            if "json" not in name:
                continue
            for variant in [*damaged(content), content]:
                (tmp_path / name).write_text(json.dumps(variant))
                try:
                    read_annotations(path)
                except InputError as error:
                    message = str(error)
                    assert str(tmp_path) in message


class TestWhatIsDropped:
    def test_relations_are_renumbered_around_a_background_object(self, tmp_path):
        contents = gqa_200()
        contents["GQA_200_Train.json"]["gt_classes_all"] = [[1, 0, 3]]
        (record,) = read_annotations(write(tmp_path, contents)).records
        assert record["relations"] == [[1, 0, 1]]
        assert found(tmp_path) == {"nameless_object": 1, "dangling_relation": 1}

    def test_coco_keeps_crowds_and_counts_strays(self, tmp_path):
        contents = coco()
        (content,) = contents.values()
        content["annotations"][1]["iscrowd"] = 1
        content["annotations"].append(content["annotations"][0] | {"image_id": 6})
        content["rel_annotations"][0]["object_id"] = 1
        (record,) = read_annotations(write(tmp_path, contents)).records
        assert [item.get("iscrowd") for item in record["annotations"]] == [None, 1, None]
        assert record["relations"] == [[2, 0, 1]]
        expected = {"crowd_box": 1, "annotation_without_image": 1, "dangling_relation": 1}
        assert found(tmp_path) == expected

    def test_visual_genome_follows_merged_ids_and_aliases(self, tmp_path):
        contents = vg_scene_graphs() | {"object_alias.txt": "cat,kitten"}
        (record,) = contents["scene_graphs.json"]
        record["objects"][0] |= {"object_id": 77, "merged_object_ids": [10], "names": ["Kitten"]}
        contents["scene_graphs.json"] += [record | {"image_id": 1592}, {"relationships": []}]
        assert_is_the_scene(read_annotations(write(tmp_path, contents)))
        kinds = ("normalized_name", "aliased_name", "corrupt_image", "record_without_id")
        assert found(tmp_path) == dict.fromkeys(kinds, 1)

    @pytest.mark.parametrize("build", [jsonl, coco, gqa])
    def test_stray_spaces_make_no_new_name(self, build, tmp_path):
        contents = json.loads(json.dumps(build()).replace('"cat"', '" cat\u00a0"'))
        assert_is_the_scene(read_annotations(write(tmp_path, contents)))
        assert found(tmp_path) == {"normalized_name": 1}

    def test_odd_records_are_kept_and_reported(self, tmp_path):
        record = jsonl()["data.jsonl"] | {"width": HEIGHT, "height": WIDTH}
        record["objects"] += [{"label": "Cat", "box": [1, 1, 1, 9]}, {"box": BOXES[0]}]
        lines = [record, {"file_name": "images/7.jpg", "objects": []}]
        lines.append({"file_name": "data.jsonl", "objects": []})
        write(tmp_path, {"data.jsonl": "\n".join(map(json.dumps, lines)), "val.json": "oops"})
        once = ("wrong_size", "empty_box", "similar_names", "unlabeled_object", "repeated_image")
        once += ("box_with_several_classes", "unreadable_image", "other_file")
        twice = ("box_outside_image", "image_without_objects", "image_without_relations")
        assert found(tmp_path) == dict.fromkeys(once, 1) | dict.fromkeys(twice, 2)


class TestSplits:
    def test_several_must_be_chosen_from(self, tmp_path):
        contents = psg()
        data = contents["psg.json"]["data"]
        data.append(data[0] | {"image_id": "8"})
        path = write(tmp_path, contents)
        with pytest.raises(InputError, match="has the splits train, test"):
            read_annotations(path)
        with pytest.raises(InputError, match="unknown split 'val'; choose from 'train', 'test'"):
            read_annotations(f"{path}:val")
        for split, image_id in (("train", "8"), ("test", "7")):
            assert [x["image_id"] for x in read_annotations(f"{path}:{split}").records] == [
                image_id
            ]

    def test_they_are_told_from_file_and_folder_names(self, tmp_path):
        (content,) = coco().values()
        write(tmp_path, {f"{name}/_annotations.coco.json": content for name in ("valid", "train")})
        assert [part.split for part in open_dataset(tmp_path).parts] == ["train", "val"]
        assert_is_the_scene(read_annotations(f"{tmp_path}:val@{tmp_path}/images"))


class TestCsv:
    def read(self, folder, change):
        contents = {name: change(text) for name, text in open_images_csv().items()}
        return read_annotations(write(folder, contents))

    @pytest.mark.parametrize(
        "change",
        [
            lambda text: text.replace(",", ";").replace(".", ","),
            lambda text: text.replace(",", "\t"),
            lambda text: "Exported today\n,,,\n" + text.replace(",", ", "),
            lambda text: text.replace("XMin", "x_min").replace("0.25000", '"0,25"'),
        ],
    )
    def test_spreadsheet_dialects(self, tmp_path, change):
        assert_is_the_scene(self.read(tmp_path, change))

    @pytest.mark.parametrize(
        ("old", "new", "message"),
        [
            ("0.25000", "25.000", "line 3: XMin1 is 25.000, but must be a fraction"),
            ("0.25000", "0,25000", "line 3: has 13 cells, but the header has 12"),
            ("\n7,", "\n1.2E+15,", "line 3: the ImageID .* was turned into a number"),
            ("YMax2", "Bottom", "line 2: needs one column each of YMax2"),
        ],
    )
    def test_what_cannot_be_trusted_is_named(self, tmp_path, old, new, message):
        with pytest.raises(InputError, match=f"test-vrd.csv, {message}"):
            self.read(tmp_path, lambda text: text.replace(old, new))


class TestLimits:
    def test_a_long_line_is_not_read_to_its_end(self, tmp_path, monkeypatch):
        monkeypatch.setattr(files, "MAX_RECORD_CHARACTERS", 1000)
        # Reading on would meet the last byte, which is not text.
        (tmp_path / "d.jsonl").write_bytes(b'\n{"file_name": "' + b"a" * 500_000 + b"\xff")
        with pytest.raises(InputError, match="line 2: is longer than the limit of 1,000"):
            read_annotations(tmp_path / "d.jsonl")

    @pytest.mark.parametrize(
        ("ending", "message"),
        [('"' + "a" * 500_000, "longer than the limit"), ('{"objects": ', "invalid JSON")],
        ids=["endless", "cut off"],
    )
    def test_a_streamed_file_yields_until_it_is_wrong(self, tmp_path, monkeypatch, ending, message):
        monkeypatch.setattr(files, "MAX_RECORD_CHARACTERS", 100_000)
        monkeypatch.setattr(json_stream, "STREAM_FROM_BYTES", 0)
        (tmp_path / "d.json").write_text('{"7": [1.5, {"a": null}], "8": ' + ending)
        entries = json_stream.read_entries(tmp_path / "d.json")
        assert next(entries) == ("7", [1.5, {"a": None}])
        with pytest.raises(InputError, match=message) as caught:
            next(entries)
        assert "d.json" in str(caught.value)
        assert "the record after 7" in str(caught.value)

    def test_the_limit_holds_for_a_record_and_not_for_its_section(self, tmp_path, monkeypatch):
        monkeypatch.setattr(files, "MAX_RECORD_CHARACTERS", 100_000)
        monkeypatch.setattr(json_stream, "STREAM_FROM_BYTES", 0)
        many = [{"item": ["a" * 1000, 0.5]}] * 300
        content = {"skipped": many, "by.id": {"7": {}, "8": 1}, "scalar": 3, "list": many}
        (tmp_path / "d.json").write_text(json.dumps(content))
        members = json_stream.read_members(tmp_path / "d.json", ["list", "scalar", "by.id"])
        listed = [("list", position, item) for position, item in enumerate(many)]
        assert list(members) == [("by.id", "7", {}), ("by.id", "8", 1), *listed]

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"bbox": BOXES[:1] * 20_000, "det_labels": [0] * 20_000}, "limit is 10,000"),
            ({"img_size": [10**5, 10**5]}, "pixels, and the limit is"),
        ],
    )
    def test_sizes_far_above_real_use(self, tmp_path, changes, message):
        contents = open_images_json()
        contents["vrd-val-anno.json"][0] |= changes
        with pytest.raises(InputError, match=f"anno.json, record 0: .*{message}"):
            read_annotations(write(tmp_path, contents))


class TestCommands:
    def test_a_failed_conversion_keeps_the_old_output(self, tmp_path, capsys):
        source = write(tmp_path, {"d.jsonl": json.dumps(jsonl()["data.jsonl"]) + "\n{oops"})
        output = tmp_path / "out" / "d.jsonl"
        write(output.parent, {output.name: "old"}, image=False)
        assert main(["data", "convert", str(source), "--output", str(output)]) == 1
        assert "d.jsonl, line 3: invalid JSON" in capsys.readouterr().err
        assert [path.read_text().strip() for path in output.parent.iterdir()] == ["old"]

    def test_an_empty_export_is_an_error(self, tmp_path, capsys):
        source = str(write(tmp_path, {"d.csv": CSV_HEADER}))
        for action in (["check"], ["convert", "--output", str(tmp_path / "d.jsonl")]):
            assert main(["data", *action, source]) == 1
            assert "d.csv: has no images" in capsys.readouterr().err

    def test_show_draws_or_says_that_the_images_are_absent(self, tmp_path, capsys):
        arguments = ["data", "show", str(write(tmp_path, gqa())), "--output", str(tmp_path / "out")]
        assert main(arguments) == 0
        assert Image.open(capsys.readouterr().out.strip()).width > WIDTH
        (tmp_path / "images" / "7.jpg").unlink()
        assert main(arguments) == 1
        assert "--images" in capsys.readouterr().err

    def test_check_needs_no_torch(self, tmp_path):
        program = (
            "import sys; from sgg_d2.cli import main; main(sys.argv[1:]); "
            "assert not {'torch', 'detectron2'} & set(sys.modules)"
        )
        command = [sys.executable, "-c", program, "data", "check", write(tmp_path, vg150())]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert report.startswith("VG150: 3 classes, 2 predicates")
