import json

import h5py
import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image

from sgg_d2 import InputError
from sgg_d2.data import load_dataset, register_datasets
from sgg_d2.data.annotations import record_arrays
from sgg_d2.data.formats.vg150 import VG150, read_vg150, read_vg150_vocabulary
from tests.support import write_image, write_lines, write_vg150


def scene(**changes):
    return {
        "file_name": "a.png",
        "objects": [
            {"label": "mat", "box": [0, 9, 40, 30]},
            {"label": "cat", "box": [5, 2, 20, 12]},
        ],
        "relations": [{"subject": 1, "predicate": "on", "object": 0}],
    } | changes


def as_lists(record):
    return [array.tolist() for array in record_arrays(record)]


class TestJsonl:
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_reads_names_sizes_and_paths(self, tmp_path, encoding):
        write_image(tmp_path / "a.png")
        (tmp_path / "d.jsonl").write_text(f"\r\n{json.dumps(scene())}\r\n\r\n", encoding=encoding)
        data = load_dataset(tmp_path / "d.jsonl")
        (record,) = data.records
        assert (data.vocabulary.classes, data.vocabulary.predicates) == (("cat", "mat"), ("on",))
        assert as_lists(record) == [[[0, 9, 40, 30], [5, 2, 20, 12]], [1, 0], [[1, 0, 0]]]
        assert (record["width"], record["height"]) == (40, 30)
        assert record["file_name"] == str(tmp_path / "a.png")

    @pytest.mark.parametrize(("exif", "size"), [(True, (30, 40)), (False, (40, 30))])
    def test_size_follows_the_frame_that_the_record_declares(self, tmp_path, exif, size):
        tags = Image.Exif()
        tags[0x0112] = 6
        write_image(tmp_path / "a.jpg", exif=tags)
        path = write_lines(tmp_path / "d.jsonl", [scene(file_name="a.jpg", exif=exif)])
        (record,) = load_dataset(path).records
        assert (record["width"], record["height"]) == size

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            (
                {"relations": [{"subject": 2, "predicate": "on", "object": 0}]},
                "relation 0: 'subject' is 2",
            ),
            ({"relations": [{"subject": 0, "predicate": "on", "object": -1}]}, "'object' is -1"),
            ({"relations": [{"subject": 0, "object": 1}]}, "has no 'predicate'"),
            ({"objects": [{"label": "cat", "box": [9, 0, 1, 5]}]}, "object 0: 'box' is reversed"),
            ({"objects": [{"label": "cat", "box": [0, 0, float("nan"), 5]}]}, "finite"),
            ({"objects": [{"label": "cat", "box": [0, 0, 5]}]}, "four numbers"),
            ({"objects": [{"box": [0, 0, 5, 5]}], "relations": []}, "needs a 'label'"),
            ({"file_name": None}, "no 'file_name'"),
            ({"file_name": "gone.png"}, "gone.png: cannot be read"),
            ({"width": 0}, "'width' must be at least 1"),
        ],
    )
    def test_a_bad_record_is_named(self, tmp_path, changes, message):
        write_image(tmp_path / "a.png")
        path = write_lines(tmp_path / "d.jsonl", [scene(), scene(**changes)])
        with pytest.raises(InputError, match=f"d.jsonl, line 2: .*{message}"):
            load_dataset(path)

    def test_registered_splits_share_their_labels(self, tmp_path):
        write_image(tmp_path / "a.png")
        only_mat = scene(objects=scene()["objects"][:1], relations=[])
        train, val = (
            write_lines(tmp_path / f"{i}.jsonl", [x]) for i, x in enumerate([scene(), only_mat])
        )
        register_datasets({"pets_train": train, "pets_val": val})
        assert DatasetCatalog.get("pets_val")[0]["annotations"][0]["category_id"] == 1
        assert MetadataCatalog.get("pets_val").thing_classes == ["cat", "mat"]


def write_vrd(folder, relations, num_images=1):
    (folder / "objects.json").write_text('["cat", "mat", "rug"]')
    (folder / "predicates.json").write_text('["on", "near"]')
    names = [f"{number:02d}.jpg" for number in range(num_images)]
    (folder / "annotations_train.json").write_text(json.dumps(dict.fromkeys(names, relations)))
    for name in names:
        write_image(folder / "sg_dataset" / "sg_train_images" / name.replace("jpg", "gif"))
    return folder / "annotations_train.json"


class TestVrd:
    cat = {"category": 0, "bbox": [2, 12, 5, 20]}  # noqa: RUF012

    def on(self, category):
        return {
            "subject": self.cat,
            "predicate": 0,
            "object": {"category": category, "bbox": [9, 29, 0, 39]},
        }

    def test_merges_objects_on_box_and_class(self, tmp_path):
        (record,) = load_dataset(write_vrd(tmp_path, [self.on(1), self.on(2), self.on(1)])).records
        boxes = [[5, 2, 20, 12], [0, 9, 39, 29], [0, 9, 39, 29]]
        assert as_lists(record) == [boxes, [0, 1, 2], [[0, 1, 0], [0, 2, 0], [0, 1, 0]]]
        assert record["exif"] is False

    def test_a_tenth_is_set_aside_when_there_is_no_validation_file(self, tmp_path):
        write_vrd(tmp_path, [self.on(1)], num_images=12)
        train, val = (
            {x["image_id"] for x in load_dataset(f"{tmp_path}:{s}").records}
            for s in ("train", "val")
        )
        assert val == {"00.jpg", "10.jpg"}
        assert len(train) == 10
        assert not train & val

    def test_a_bad_category_is_named(self, tmp_path):
        with pytest.raises(InputError, match=r"train.json, image 00.jpg: relation 1: .* is 3"):
            load_dataset(write_vrd(tmp_path, [self.on(1), self.on(3)]))

    def test_real_counts(self, real_data):
        splits = [load_dataset(f"{real_data}/vrd1k:{s}").records for s in ("train", "val", "test")]
        assert [len(records) for records in splits] == [675, 75, 250]
        assert [sum(len(x["relations"]) for x in records) for records in splits] == [
            5040,
            532,
            2066,
        ]
        assert sum(len(x["annotations"]) for records in splits for x in records) == 6735


@pytest.fixture
def vg(tmp_path):
    boxes = [[10, 10, 5, 4], [2, 7, 5, 3], [1, 1, 5, 4], [1000, 500, 100, 100]]
    usual = {"size": (512, 256), "boxes": boxes, "labels": [1, 2, 2, 1], "relations": [[3, 0, 2]]}
    images = [
        usual | {"id": 1, "split": 0, "relations": []},
        usual | {"id": 2, "split": 0},
        usual | {"id": 3, "split": 0, "boxes": [], "labels": [], "relations": []},
        usual | {"id": 4, "split": 0},
        usual | {"id": 5, "split": 2},
    ]
    return write_vg150(tmp_path / "vg", images)


class TestVg150:
    def test_boxes_are_truncated_scaled_and_clipped(self, vg):
        (record,) = read_vg150(vg, "test").records
        boxes = [[3.5, 4, 6, 6], [0, 2.5, 2.5, 4], [0, 0, 2, 1.5], [475, 225, 511, 255]]
        assert as_lists(record) == [boxes, [0, 1, 1, 0], [[3, 0, 1]]]
        assert record["overlap_boxes"][2].tolist() == [-1, -1, 4, 3]
        assert record["file_name"].endswith("VG_100K/5.jpg")

    @pytest.mark.parametrize(
        ("require_relations", "val", "train"), [(True, [2], [4]), (False, [1], [2, 4])]
    )
    def test_validation_is_cut_after_filtering(self, vg, require_relations, val, train):
        options = {"require_relations": require_relations, "num_validation_images": 1}
        for split, expected in (("val", val), ("train", train)):
            assert [x["image_id"] for x in read_vg150(vg, split, **options).records] == expected

    def test_standard_names_are_read_on_use(self, vg, monkeypatch):
        monkeypatch.setenv("DETECTRON2_DATASETS", str(vg.parent / "elsewhere"))
        with pytest.raises(InputError, match="elsewhere"):
            load_dataset("vg150_objects_test")
        monkeypatch.setenv("DETECTRON2_DATASETS", str(vg.parent))
        assert len(load_dataset("vg150_objects_test").records) == 1
        MetadataCatalog.remove("vg150_objects_test")

    def test_a_relation_into_another_image_is_named(self, vg):
        with h5py.File(vg / "VG-SGG-with-attri.h5", "r+") as file:
            file["relationships"][2] = np.array([0, 12])
        with pytest.raises(InputError, match=r"row 4 \(image 5\): a relation ends outside"):
            read_vg150(vg, "test")

    def test_a_short_image_list_cannot_shift_the_rows(self, vg):
        path = vg / "image_data.json"
        path.write_text(json.dumps(json.loads(path.read_text())[:-2]))
        with pytest.raises(InputError, match="lists 3 usable images"):
            read_vg150(vg, "test")

    def test_the_built_in_names_are_the_real_ones(self, real_data):
        (path,) = (real_data / "formats" / "vg150").glob("*.json")
        assert read_vg150_vocabulary(path) == VG150


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="vg150_train"):
        load_dataset("vg150_trian")
