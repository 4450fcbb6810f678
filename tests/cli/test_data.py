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


def test_convert_spares_its_list_of_classes_and_an_edited_config(folder, capsys):
    def convert(output, *options):
        arguments = [f"{folder}:train", "--to", "label-studio", "--output", output, *options]
        return main(["data", "convert", *map(str, arguments)])

    (out := folder / "elsewhere").mkdir()
    (names := out / "names.json").write_text('["cat"]')
    assert (convert(names, "--classes", names), names.read_text()) == (1, '["cat"]')
    assert convert(out / "tasks.json") == 0
    config = out / "tasks.config.xml"
    config.write_text(edited := config.read_text().replace("cat", "lion"))
    assert (convert(out / "tasks.json"), config.read_text()) == (1, edited)
    assert "has been edited" in capsys.readouterr().err


def test_show_never_draws_over_one_of_its_images(tmp_path, capsys):
    names = ["a.png", "001_a.png"]
    before = [write_image(tmp_path / name).read_bytes() for name in names]
    data = write_lines(tmp_path / "a.jsonl", [{"file_name": x, "objects": []} for x in names])
    assert main(["data", "show", str(data), "--output", str(tmp_path)]) == 1
    assert "001_a.png: is an input" in capsys.readouterr().err
    assert [(tmp_path / name).read_bytes() for name in names] == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--reviewed", "a.csv"], "needs --corrected"),
        (["--reviewed", "a.csv", "--corrected", "b", "--report", "c"], "makes no new audit"),
    ],
)
def test_audit_refuses_options_without_effect(folder, capsys, options, message):
    assert main(["data", "audit", str(folder), *options]) == 1
    assert message in capsys.readouterr().err


def test_check_points_to_audit_where_there_are_relations(folder, world, capsys):
    for source, expected in ((folder, False), (world, True)):
        assert main(["data", "check", str(source)]) == 0
        assert ("sgg-d2 data audit" in capsys.readouterr().out) == expected
