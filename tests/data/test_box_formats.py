"""What holds for CVAT, Pascal VOC, labelme and YOLO alike."""

import random
import re
import tracemalloc
from contextlib import suppress

import pytest

from sgg_d2 import InputError
from sgg_d2.data.formats import open_dataset, read_annotations, xml_stream
from sgg_d2.structures import GraphObject, SceneGraph
from tests.data.box_reading import CASES, copy_case, expected_boxes, lay_out, read
from tests.data.box_writers import WRITERS

NAMED = {
    "cvat_xml": ["", "annotations.xml"],
    "voc": ["", "Annotations"],
    "labelme": [""],
    "yolo_dataset": ["", "data.yaml", "labels"],
    "yolo_predictions": ["", "labels", "classes.txt"],
}
TEXTS = (".xml", ".json", ".txt", ".yaml")


@pytest.mark.parametrize(("case", "name"), [(c, name) for c in NAMED for name in NAMED[c]])
def test_a_tool_s_export_gives_its_records(case, name):
    result = read(CASES / case / name, CASES / case)
    assert result.boxes == expected_boxes(case)
    assert {(graph.width, graph.height) for graph in result.graphs} == {(400, 200)}
    assert not result.keys


@pytest.mark.parametrize("case", NAMED)
def test_it_is_read_from_within_its_folder(case, monkeypatch):
    monkeypatch.chdir(CASES / case)
    assert read(".", CASES / case).boxes == expected_boxes(case)


@pytest.mark.parametrize(
    ("case", "file", "image"),
    [
        ("voc", "Annotations/shed.xml", "JPEGImages/shed.jpg"),
        ("labelme", "shed.json", "shed.png"),
        ("yolo_predictions", "labels/shed.txt", "images/shed.png"),
    ],
)
def test_one_file_gives_one_image(case, file, image):
    assert read(CASES / case / file, CASES / case).boxes == {image: expected_boxes(case)[image]}


@pytest.mark.parametrize("case", NAMED)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(tmp_path, case, encoding):
    folder = copy_case(case, tmp_path)
    for file in folder.rglob("*"):
        if file.suffix in TEXTS:
            file.write_text(f"\n{file.read_text()}\n\n", encoding=encoding, newline="\r\n")
    assert read(folder, folder).boxes == expected_boxes(case)


@pytest.mark.parametrize("name", WRITERS)
def test_what_is_written_is_read(tmp_path, name):
    lay_out(tmp_path, {"in/a.b.png": None, "in/empty.jpg": None})
    objects = [GraphObject((1.5, 2, 30, 40.25), "<café> & co"), GraphObject((0, 0, 400, 200), "no")]
    graphs = [
        SceneGraph(file_name=str(tmp_path / "in" / image), width=400, height=200, objects=listed)
        for image, listed in (("a.b.png", objects), ("empty.jpg", []))
    ]
    source = WRITERS[name](tmp_path / "out", graphs)
    assert [graph.objects for graph in read(source, tmp_path).graphs] == [objects, []]
    assert read_annotations(source).vocabulary.classes == ("<café> & co", "no")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("option", ["images", "image_files"])
def test_images_that_were_moved_are_found_where_the_user_says(tmp_path, name, option):
    image = lay_out(tmp_path, {"photos/a.png": None}) / "photos/a.png"
    graph = SceneGraph(file_name=str(image), objects=[GraphObject((1, 2, 30, 40), "cat")])
    graph.width, graph.height = 400, 200
    source = WRITERS[name](tmp_path / "out", [graph])
    next((tmp_path / "out").rglob("a.png")).unlink()
    where = {"images": image.parent, "image_files": [image]}
    result = read(source, tmp_path, **{option: where[option]})
    assert result.boxes == {"photos/a.png": [("cat", 1, 2, 30, 40)]}


def test_other_files_are_not_claimed(tmp_path):
    files = {
        "pom.xml": "<project><annotation/></project>",
        "notes.txt": "1 apple and 2 pears, 3 plums",
        "args.yaml": "task: detect\nval: true\n",
        "drawing.json": '{"shapes": 3}',
        "unrelated/deep/a.xml": "<annotation/>",
    }
    for source in (lay_out(tmp_path, files), *(tmp_path / name for name in list(files)[:4])):
        with pytest.raises(InputError, match="known format"):
            open_dataset(source)


LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize("root", ["annotation", "annotations"])
@pytest.mark.parametrize(
    ("doctype", "body", "message"),
    [
        (f"[{LAUGHS}]", "<filename>&e12;</filename>", "can declare entities"),
        ('[<!ENTITY e SYSTEM "{secret}">]', "<filename>&e;</filename>", "can declare entities"),
        ('[<!ENTITY % e SYSTEM "{secret}"> %e;]', "", "can declare entities"),
        ('SYSTEM "{secret}"', "", "can declare entities"),
        (f'[<!ATTLIST a b CDATA "{"x" * 5000}">]', "<a/>" * 5000, "can declare entities"),
        ("", "<filename>&e;</filename>", "undefined entity"),
        ("", "<a>" * 100_000, "levels of nesting"),
        ("", "<image>" + "<a/>" * 2000, "elements in one record"),
    ],
    ids=["laughs", "file", "parameter", "dtd", "defaults", "undeclared", "deep", "wide"],
)
def test_xml_cannot_open_files_or_fill_the_memory(
    tmp_path, monkeypatch, root, doctype, body, message
):
    monkeypatch.setattr(xml_stream, "MAX_ELEMENTS_PER_RECORD", 1000)
    doctype = doctype.format(secret=lay_out(tmp_path, {"secret": "hidden"}) / "secret")
    lay_out(tmp_path, {"a.xml": f"<!DOCTYPE {root} {doctype}><{root}>{body}</{root}>"})
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=rf"a\.xml: .*{message}") as raised:
            read(tmp_path / "a.xml", tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert "hidden" not in str(raised.value)


def test_xml_is_streamed(tmp_path):
    lay_out(tmp_path, {"a.xml": "<annotations>" + '<image name="a"/>\n' * 5000 + "<broken"})
    elements = xml_stream.read_elements(tmp_path / "a.xml")
    assert [next(elements)[0] for _ in range(3)] == [1, 2, 3]
    with pytest.raises(InputError, match="invalid XML at line 5001"):
        list(elements)


ODD = [b"", b"-1", b"0", b"1", b"1e999", b"nan", b"1e14", b"x", b"null", b"[]", b"{}", b"[[1]]"]
ODD += [b"true", b'""', b"9" * 400, b"\\u0000", b"\\ud800", b"&#0;", "²".encode(), b"*a", b"1,5"]
TOKEN = re.compile(rb'[\w.-]+|"[^"\n]*"|\[[^][]*\]|<(\w+)[^<>]*>.*?</\1>', re.DOTALL)


def mutate(content, rng):
    """Damages bytes, or replaces, drops or repeats a word, a list, an element or a line."""
    at, kind = rng.randrange(len(content) + 1), rng.randrange(8)
    if kind == 0:
        return content[:at]
    if kind == 1:
        return content[:at] + rng.randbytes(rng.randint(1, 3)) + content[at + 1 :]
    if kind == 2 and (lines := content.splitlines(keepends=True)):
        lines[rng.randrange(len(lines))] = rng.choice([b"", *lines])
        return b"".join(lines)
    token, other = TOKEN.search(content, at), TOKEN.search(content, rng.randrange(at + 1))
    if not token:
        return content
    new = rng.choice([rng.choice(ODD), rng.choice(ODD), other[0], token[0] + b" " + token[0]])
    return content[: token.start()] + new + content[token.end() :]


@pytest.mark.parametrize("case", NAMED)
def test_damage_gives_a_result_or_a_message(tmp_path, case):
    folder, rng, results = copy_case(case, tmp_path), random.Random(0), 0
    files = sorted(file for file in folder.rglob("*") if file.suffix in TEXTS)
    for _ in range(120):
        file = rng.choice(files)
        whole = file.read_bytes()
        file.write_bytes(mutate(whole, rng))
        with suppress(InputError):
            results += bool(read(folder, folder).graphs)
        file.write_bytes(whole)
    assert 0 < results < 120
