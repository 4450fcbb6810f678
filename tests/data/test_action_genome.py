"""Action Genome's splits, and what a pickle may and may not do."""

import os
import pickle
import struct
import tracemalloc

import numpy as np
import pytest

from sgg_d2 import InputError
from sgg_d2.data.formats import open_dataset, plain_pickle
from sgg_d2.data.formats.action_genome import OBJECT_FILE, PERSON_FILE
from sgg_d2.data.formats.plain_pickle import read_plain_pickle
from tests.data.test_relation_formats import read


def load(folder, content):
    (folder / "a.pkl").write_bytes(content)
    return read_plain_pickle(folder / "a.pkl")


class Call:
    """Is pickled as a call of a function."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values_and_arrays_read_as_pickle_reads_them(tmp_path, protocol):
    plain = [None, True, -3, 70_000, 2**70, 0.5, "é" * 300, b"", b"\xff", (), (1, 2, 3, 4)]
    plain += [{f"k{n}": [n] for n in range(1_100)}, plain[:], np.float32(1.5), np.bool_(True)]
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.astype(kind) for kind in ("f4", ">f8", "u1", "?")]
    arrays += [grid.T, grid[:, ::2], np.zeros((0, 4)), grid, grid]
    values, found = load(tmp_path, pickle.dumps((plain, arrays), protocol))
    assert values == plain
    assert [array.tolist() for array in found] == [array.tolist() for array in arrays]


@pytest.mark.parametrize("module", [b"numpy.core.", b"numpy._core."])
def test_arrays_of_either_version_of_numpy_read(tmp_path, module):
    content = pickle.dumps(np.array([1.5]), 2).replace(b"numpy._core.", b"numpy.core.")
    assert load(tmp_path, content.replace(b"numpy.core.", module)).tolist() == [1.5]


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_runs_no_code_and_opens_no_file(tmp_path, protocol):
    mark = str(tmp_path / "mark")
    for call in (Call(os.mkdir, (mark,)), Call(open, (mark, "w")), Call(np.save, (mark, 1))):
        with pytest.raises(InputError, match=r"a\.pkl: refers to .* could run code"):
            load(tmp_path, pickle.dumps({"frame": call}, protocol))
    with pytest.raises(InputError, match="only numbers are read"):
        load(tmp_path, pickle.dumps(np.array([None]), protocol))
    assert os.listdir(tmp_path) == ["a.pkl"]


def doubled(kind, times):
    value = kind()
    for _ in range(times):
        value = kind([value, value])
    return value


def array_of(shape, content):
    function, arguments, _ = np.zeros(0).__reduce__()
    return pickle.dumps(Call(function, arguments, (1, shape, np.dtype("f8"), False, content)), 2)


LONG_TEXT = b"X" + struct.pack("<I", 20_000) + b"a" * 20_000
GREEDY = {
    "long bytes": b"\x80\x04\x8e" + struct.pack("<Q", 2**40) + b".",
    "long bytearray": b"\x80\x05\x96" + struct.pack("<Q", 2**33) + b".",
    "long number": b"\x80\x02\x8b\xff\xff\xff\x7f.",
    "far memo": b"\x80\x02Nr\xff\xff\xff\x7f.",
    "zeros": pickle.dumps(Call(bytes, (2**33,)), 2),
    "new array": pickle.dumps(Call(np.ndarray, ((2**33,),)), 2),
    "large shape": array_of((10**5, 10**5), bytes(8)),
    "empty rows": array_of((10**8, 0), b""),
    "doubled lists": pickle.dumps(doubled(list, 28), 2),
    "doubled key": b"\x80\x02}" + pickle.dumps(doubled(tuple, 60), 2)[2:-1] + b"Ns.",
    "shared text": pickle.dumps(["a" * 20_000] * 5_000, 2),
    "copied text": b"\x80\x02c_codecs\nencode\nq\0"
    + (LONG_TEXT + b"\x8c\x06latin1\x86q\1" + b"h\0h\1R" * 10_000 + b"."),
    "dictionaries": b"\x80\x02(" + b"}" * 30_000 + b"t.",
    "loop": b"\x80\x02]q\0h\0a.",
    "deep": b"\x80\x02)" + b"\x85" * 20_000 + b".",
}


@pytest.mark.parametrize("name", GREEDY)
def test_a_small_pickle_cannot_fill_the_memory(tmp_path, name):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"a\.pkl: "):
            load(tmp_path, GREEDY[name])
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_pickle_past_the_limit_is_not_read(tmp_path):
    with open(tmp_path / "a.pkl", "wb") as file:
        file.truncate(plain_pickle.MAX_PICKLE_BYTES + 1)
    with pytest.raises(InputError, match="the limit is 500,000,000"):
        read_plain_pickle(tmp_path / "a.pkl")


def write_frames(folder, objects, persons):
    (folder / OBJECT_FILE).write_bytes(pickle.dumps(objects))
    (folder / PERSON_FILE).write_bytes(pickle.dumps(persons))


def cup(split):
    relations = {"contacting_relationship": ["holding"]}
    return {"class": "cup/glass", "bbox": (1, 2, 3, 4), "metadata": {"set": split}} | relations


def test_a_frame_without_objects_goes_with_its_video(tmp_path):
    frames = {"A.mp4/1.png": [], "A.mp4/2.png": [cup("test")], "B.mp4/1.png": [cup("train")]}
    write_frames(tmp_path, frames, {"B.mp4/1.png": {"bbox": np.ones((2, 4)), "pose": 1}})
    assert [len(graph.objects) for graph in read(f"{tmp_path}:test")[0]] == [0, 1]
    (graph,), found = read(f"{tmp_path}:train")
    assert graph.triplets() == [("person", "holding", "cup/glass")]
    assert found == {"SEVERAL_PERSONS": 1}
    dataset = open_dataset(tmp_path)
    assert len(list(dataset.scenes_in_pixels())) == 3
    assert dataset.findings.unknown_keys == {("person", "pose"): 1}


def test_changed_or_absent_files_are_noticed(tmp_path):
    for name in ("A.mp4/1.png", "A.mp4/22.png"):
        write_frames(tmp_path, {name: [cup("train")]}, {})
        assert read(tmp_path)[0][0].file_name.endswith(name)
    (tmp_path / PERSON_FILE).unlink()
    with pytest.raises(InputError, match=r"has no person_bbox\.pkl"):
        read(tmp_path)
