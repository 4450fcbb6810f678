import pytest

from sgg_d2.cli import main
from tests.support import write_image, write_lines


@pytest.fixture
def folder(tmp_path):
    write_image(tmp_path / "a.png")
    record = {"file_name": "a.png", "objects": [{"label": "cat", "box": [0.1, 0.2, 0.5, 0.9]}]}
    for split in ("train", "test"):
        write_lines(tmp_path / f"{split}.jsonl", [record])
    (tmp_path / "objects.json").write_text("[]")
    return tmp_path


@pytest.mark.parametrize("name", ["test.jsonl", "objects.json"])
def test_convert_spares_the_other_files_of_the_data_set(folder, name):
    before = (folder / name).read_bytes()
    assert main(["data", "convert", f"{folder}:train", "--output", str(folder / name)]) == 1
    assert (folder / name).read_bytes() == before


def test_check_suspects_fractions(folder, capsys):
    assert main(["data", "check", str(folder)]) == 0
    assert "may be fractions of the image" in capsys.readouterr().out


def test_show_names_an_image_that_it_lacks(folder, capsys):
    options = ["--output", str(folder / "out"), "--only", "a", "zzz"]
    assert main(["data", "show", f"{folder}:train", *options]) == 1
    assert "has no image zzz" in capsys.readouterr().err
