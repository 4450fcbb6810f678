"""Damage that once ended in a traceback or a hang."""

import json
import os
import random
import struct
from functools import reduce
from operator import getitem
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from sgg_d2 import InputError
from sgg_d2.batch.inputs import list_requests
from sgg_d2.data import read_annotations
from sgg_d2.data.formats import hdf5, open_dataset
from sgg_d2.data.images import read_image
from sgg_d2.data.inspection import inspect_dataset
from tests.support import write_image, write_lines


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (h5py.SoftLink("/labels"), "is not a whole HDF5 file"),
        (h5py.SoftLink("/"), "has no table 'labels'"),
        (h5py.Empty("f"), "has no table 'labels'"),
        (np.zeros((2, 0)), "'labels' must have 1 finite numbers"),
        (np.array([b"cat"]), "'labels' must have 1 finite numbers"),
    ],
)
def test_a_table_that_is_none_is_named(tmp_path, table, message):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["labels"] = table
    with pytest.raises(InputError, match=f"a.h5: .*{message}"):
        hdf5.read_tables(tmp_path / "a.h5", {"labels": 1})


def test_a_small_file_cannot_fill_the_memory(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("labels", (10**12,), "i4", chunks=(8,))
    with pytest.raises(InputError, match="has 1,000,000,000,000 numbers in 'labels'"):
        hdf5.read_tables(tmp_path / "a.h5", {"labels": 1})


def test_a_damaged_index_of_tables_is_refused(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["rel_targets"] = [1]
    path.write_bytes(path.read_bytes().replace(b"HEAP", b"PEAH"))
    assert not hdf5.has_table(path, "rel_targets")
    with pytest.raises(InputError, match=r"a\.h5: "):
        hdf5.read_tables(path, {"rel_targets": None})


def test_a_photograph_is_turned_though_another_tag_is_damaged(tmp_path):
    # Orientation 6, and a resolution that is given as text.
    tags = struct.pack("<HHII", 0x112, 3, 1, 6) + struct.pack("<HHI4s", 0x11A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    path = write_image(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(path), np.rot90(np.asarray(Image.open(path)), -1))


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=r"a\.jpg: is not an image"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("name", ["a\0/b.jpg", "\ud800/b.jpg"], ids=["null", "surrogate"])
def test_a_name_that_no_file_can_have_is_refused(tmp_path, name):
    boxes = write_lines(tmp_path / "b.jsonl", [{"file_name": name, "objects": []}])
    with pytest.raises(InputError, match="line 1: 'file_name' must be a possible path"):
        list_requests([write_image(tmp_path / "a.png")], boxes)
    gqa = write_lines(
        tmp_path / "gqa.json", [{"1": {"width": 1, "objects": {}}, name: {"objects": {}}}]
    )
    with pytest.raises(InputError, match="the image's name must be a possible path"):
        read_annotations(gqa, require_images=False)


def test_a_record_that_leads_into_a_loop_of_links_is_matched_by_its_ending(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    boxes = write_lines(tmp_path / "b.jsonl", [{"file_name": "loop/a.png", "objects": []}])
    (request,) = list_requests([write_image(tmp_path / "a.png")], boxes)
    assert (request.path, request.place) == (tmp_path / "a.png", f"{boxes}, line 1")


def paths_within(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield *path, key
        if isinstance(item, dict | list):
            yield from paths_within(item, (*path, key))


@pytest.mark.parametrize(
    "case",
    [
        "yolo_results_images/predictions.json",
        "cvat_coco_rotated/annotations/instances_default.json",
        "roboflow/train/_annotations.coco.json",
    ],
)
def test_any_value_in_any_place_of_coco_gives_a_report_or_a_message(tmp_path, case):
    text = (Path(__file__).parents[1] / "fixtures" / "cases" / case).read_text()
    places = list(paths_within(json.loads(text)))
    values = [None, True, -1, 0.5, 1e14, 1e300, "", "none", "/", "a\0", [], [[]], {}, {"a": 1}]
    generator, refused = random.Random(0), 0
    for _ in range(150):
        content = json.loads(text)
        *route, key = generator.choice(places)
        reduce(getitem, route, content)[key] = generator.choice(values)
        (tmp_path / "a.json").write_text(json.dumps(content))
        try:
            assert inspect_dataset(open_dataset(tmp_path / "a.json")).total("images")
        except InputError:
            refused += 1
    assert refused
