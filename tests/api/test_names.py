import pytest

from sgg_d2 import InputError
from sgg_d2.api.names import PredicateChoice, read_names
from sgg_d2.errors import MAX_NAMES

NAMES = {0: "cup", 1: "dining table", 2: "café sign"}


@pytest.mark.parametrize(
    "text",
    [
        "cup,dining table,café sign",
        " cup, dining table , café sign,\n",
        "cup;dining table;café sign",
        "cup\tdining table\tcafé sign",
        "cup\ndining table\ncafé sign",
        "\ncup\r\n\r\ndining table\r\ncafé sign\r\n\r\n",
        '"cup",,\n"dining table",,\n,,\n"café sign",,\n',
        '["cup", "dining table", "café sign"]',
        '{"0": "cup", "1": "dining table", "2": "café sign"}',
    ],
)
@pytest.mark.parametrize("encoding", [None, "utf-8", "utf-8-sig", "utf-16"])
def test_names_as_people_type_and_save_them(text, encoding, tmp_path):
    source = text
    if encoding:
        source = str(tmp_path / "names.txt")
        (tmp_path / "names.txt").write_bytes(text.encode(encoding))
    assert read_names(source, "classes") == NAMES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "path: here\nnames:\n  0: cup\n  1: on\n"),
        ("names.yml", "- cup\n- on\n"),
        ("names.csv", "id,name\n0,cup\n1,on\n"),
        ("names.csv", "sep=;\n0;cup\n1;on\n"),
        ("names.txt", "# Two names\ncup\non\n"),
    ],
)
def test_yaml_and_numbered_lines(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert read_names(tmp_path / name, "classes") == {0: "cup", 1: "on"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("names.csv", "cup,a remark\nhat,\n", "several columns"),
        ("names.txt", "0,cup\n0,hat\n", "one number to several names"),
        ("names.json", '// Names\n["cup"]', "invalid JSON"),
        ("names.yaml", "names: [cup", "invalid YAML"),
    ],
)
def test_an_ambiguous_file_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_names(tmp_path / name, "classes")


def test_a_comma_within_a_line_belongs_to_the_name():
    assert read_names("tabby, tabby cat\ndog", "classes") == {0: "tabby, tabby cat", 1: "dog"}


def test_a_folder_does_not_hide_a_class_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dog").mkdir()
    assert read_names("dog", "classes") == {0: "dog"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "the list of classes: has no names"),
        ("cup,,table", "the list of classes: name 2"),
        (["cup", " "], "the list of classes: name 2"),
        (["cup", None], "the list of classes: name 2"),
        (7, "must be a list of names"),
        ('{"cup": 0}', "a class number"),
        ("absent.txt", "absent.txt"),
        (["cup"] * (MAX_NAMES + 1), "25,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named(source, message):
    with pytest.raises(InputError, match=message):
        read_names(source, "classes")


def choose(predicates, **mapped):
    return PredicateChoice.read(predicates, mapped, {"on", "riding"}.__contains__, "see the list")


def test_unsupported_and_repeated_predicates_are_named_and_the_rest_used(caplog):
    choice = choose("towing,on,astride,on,by", astride="riding", by=None)
    assert choice == PredicateChoice(("astride", "on"), ("riding", "on"))
    repeated, unsupported = caplog.messages
    assert repeated.endswith("listed twice, and used once: 'on'")
    assert "support 'towing'. " in unsupported
    assert "--predicate-map" in unsupported


def test_predicates_that_leave_nothing_or_cannot_be_told_apart_are_refused():
    with pytest.raises(InputError, match=r"no predicate is left.*'towing'"):
        choose("towing")
    with pytest.raises(InputError, match="'astride' and 'riding' both stand for 'riding'"):
        choose("riding,astride", astride="riding")
