import os
from pathlib import Path

import pytest

from sgg_d2.batch.inputs import open_requests
from sgg_d2.cli import main
from sgg_d2.errors import InputError
from sgg_d2.utils.files import walk_files
from tests.support import read_lines, write_image, write_lines

WEIGHTS = Path(__file__).parents[1] / "compatibility" / "version_1" / "model.pth"
NAMES = ["in/b.png", "in/straße 1.png", "in/a.png"]


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        write_image(tmp_path / name)


def listed(*inputs, **options):
    return [str(request.path) for request in open_requests(list(map(Path, inputs)), **options)]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(NAMES).encode(),
        ("\r\n\r\n".join(NAMES) + "\r\n").encode("utf-8-sig"),
        "".join(f'"{name}" \n' for name in NAMES).encode("utf-16"),
        "".join(f"  '.\\{name}'\n" for name in NAMES).replace("/", "\\").encode(),
    ],
    ids=["plain", "Notepad", "quoted", "backslashes"],
)
def test_a_list_is_read_as_people_save_it(content):
    for name in ("list.TXT", "paths"):
        Path(name).write_bytes(content)
    assert listed("list.TXT") == listed("@paths") == NAMES


def test_a_relative_path_starts_at_the_list_or_else_in_the_working_folder():
    write_image(Path("a.png"))
    Path("in/list.txt").write_text("a.png\nin/b.png\n")
    assert listed("in/list.txt") == ["in/a.png", "in/b.png"]


def test_a_list_comes_from_standard_input():
    before, (reading, writing) = os.dup(0), os.pipe()
    os.write(writing, b"a.png\n\nb.png")
    os.close(writing)
    os.dup2(reading, 0)
    try:
        places = [request.place for request in open_requests([Path("-")])]
    finally:
        os.dup2(before, 0)
        os.close(before)
        os.close(reading)
    assert places == ["standard input, line 1", "standard input, line 3"]


def test_missing_and_repeated_paths_are_named_by_their_lines(capsys):
    Path("list.txt").write_text("in/a.png\n\nin/gone.png\n./in/a.png\nin/b.png\n")
    assert (
        main(["predict", "list.txt", "--weights", str(WEIGHTS), "--output", "out", "--no-pictures"])
        == 1
    )
    assert [x["file_name"] for x in read_lines(Path("out/graphs.jsonl"))] == [
        "in/a.png",
        "in/b.png",
    ]
    printed = capsys.readouterr().err
    assert "list.txt, line 3: in/gone.png: cannot be read" in printed
    assert "repeated is done once; passing over line 4" in printed


def test_a_list_chooses_among_given_boxes():
    objects = [{"box": [1, 1, 9, 9]}]
    boxes = write_lines(Path("b.jsonl"), [{"file_name": x, "objects": objects} for x in NAMES])
    Path("list.txt").write_text("in/a.png\nin/b.png\n")
    assert listed("list.txt", boxes_file=boxes) == ["in/a.png", "in/b.png"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n \n", "list.txt: lists no paths"),
        (b"in/a.png\0in/b.png\0", "list.txt, line 1: is no path"),
        ("in/straße.png".encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_what_is_no_list_is_refused(content, message):
    Path("list.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        listed("list.txt")


def test_a_folder_is_listed_in_the_order_of_its_paths():
    for name in ("in/a/z.png", "in/a-b.png", "in/B.png", "in/.hidden/c.png", "elsewhere/d.png"):
        write_image(Path(name))
    Path("in/0 link").symlink_to("a")
    Path("in/other").symlink_to("../elsewhere")
    assert listed("in") == list(map(str, sorted(walk_files(Path("in")))))
    assert len(listed("in")) == 7
    names = ["B", "a/z", "a-b", "a", "b", "other/d", "straße 1"]
    assert listed("in") == [f"in/{name}.png" for name in names]
    assert list(walk_files(Path("absent"))) == []
